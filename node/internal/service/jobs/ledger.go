package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

const (
	// tendEvery is how often a ledger asks whether it should move.
	tendEvery = 100 * time.Millisecond
	// moveAgain is how long it then works on, if the move fails.
	moveAgain = 2 * time.Second
	// spareTime is how long a ledger that gets no new jobs is kept once it is empty.
	spareTime = 5 * time.Minute
)

var (
	errStoreFull = errors.New("the store of jobs is full")
	storeBackoff = backoff.Policy{Min: 10 * time.Millisecond, Max: time.Second}
)

// rules are the settings of a group's home, which hold for its jobs wherever they are kept.
type rules struct {
	Format  int           `json:"format"`
	Node    string        `json:"node"`
	Keep    time.Duration `json:"keep_ns"`
	Retries int           `json:"retries"`
	Store   int64         `json:"store"`
	MaxJobs int           `json:"max_jobs"`
}

func (o Options) ownRules() rules {
	return rules{format, o.Config.Name, o.Config.JobKeep, o.Config.JobRetries, o.Config.JobStore, o.Config.MaxJobs}
}

// ledger is a group of the store, for as long as this node has its lease.
type ledger struct {
	lease *replicated.Lease
	rules rules
	// alive ends with the lease or the service. A write is in doubt only after that.
	alive context.Context
	// used counts the bytes of inputs and outputs, and of their drafts.
	used atomic.Int64

	// The rest is guarded by Service.mu.
	history     history
	jobs, tasks int
	// receiving counts the jobs whose inputs are arriving.
	receiving int
	// moving is set while it starts no tasks and takes no jobs, so that another node can.
	moving bool
}

// write tries again while copies are out of reach, which the lease does not outlast for long.
func (l *ledger) write(changes ...replicated.Change) (err error) {
	err = replicated.ErrNoMajority
	_ = storeBackoff.Poll(l.alive, func() bool {
		err = l.lease.Write(l.alive, changes...)
		return !errors.Is(err, replicated.ErrNoMajority)
	}) // The last try stands.
	return err
}

// draft is inputs or an output being written, within the ledger's limit. Close must follow.
type draft struct {
	*replicated.Draft
	ledger *ledger
	size   int64
	// err is the first failure to write, as opposed to one to get the data.
	err error
	// kept is set once it is stored.
	kept bool
}

func (l *ledger) draft() *draft { return &draft{Draft: l.lease.Draft(), ledger: l} }

func (d *draft) Write(p []byte) (n int, err error) {
	d.size += int64(len(p))
	if limit := d.ledger.rules.Store; d.ledger.used.Add(int64(len(p))) > limit {
		err = fmt.Errorf("%w at %s; remove jobs with `dunlin job remove`, or raise job_store", errStoreFull, bytesText(limit))
	} else {
		n, err = d.Draft.Write(p)
	}
	d.err = cmp.Or(d.err, err)
	return n, err
}

// keep stores it together with the other changes.
func (d *draft) keep(key string, others ...replicated.Change) error {
	err := d.ledger.write(append(others, replicated.Change{Key: key, Draft: d.Draft})...)
	d.kept = err == nil
	return err
}

func (d *draft) Close() {
	if d.Draft.Close(); !d.kept {
		d.ledger.used.Add(-d.size)
	}
}

// found makes the node a group, unless it has one that it can hope to write to.
func (s *Service) found() error {
	_, err := s.Store.Found(kind, false, func(yield func(replicated.Change, error) bool) { yield(set(rulesKey, s.ownRules()), nil) })
	return err
}

// ledgerOf returns the ledger that takes a home's new jobs, if it is here. Locked.
func (s *Service) ledgerOf(home string) *ledger {
	for _, l := range s.ledgers {
		if l.lease.Home == home && l.alive.Err() == nil && !l.moving {
			return l
		}
	}
	return nil
}

// serve keeps a group's jobs until its lease ends.
func (s *Service) serve(lease *replicated.Lease) {
	alive, end := context.WithCancel(lease)
	defer end()
	defer context.AfterFunc(s.alive, end)()
	l := &ledger{lease: lease, alive: alive}
	for wait := time.Duration(0); backoff.Sleep(alive, wait); wait = askTimeout {
		jobs, err := s.load(l)
		if err == nil {
			s.open(l, jobs)
			s.tend(l)
			s.mu.Lock()
			s.shut(l)
			s.mu.Unlock()
		} else if alive.Err() == nil {
			s.rateLog().Error("cannot read a group of jobs; trying again", zap.String("group", lease.Group), zap.Error(err))
			if lease.Wanted() {
				lease.HandOver(alive)
			}
		}
	}
	// The node may take a while yet to stop, and the jobs need not wait for that.
	_ = storeBackoff.Poll(lease, func() bool { return !lease.Wanted() || lease.HandOver(lease) }) // It has ended either way.
}

func (s *Service) load(l *ledger) (jobs []*job, err error) {
	stored, err := readRules(l.lease)
	if err != nil {
		return nil, err
	}
	if l.rules = stored; l.lease.Home == s.NodeID || stored == (rules{}) {
		l.rules = s.ownRules()
	}
	if l.history, err = readHistory(l.lease); err != nil {
		return nil, err
	}
	if l.rules != stored {
		_ = l.write(set(rulesKey, l.rules)) // A full disk must not hide the jobs whose removal would help.
	}
	return readJobs(l.lease)
}

// open takes up a ledger's jobs.
func (s *Service) open(l *ledger, jobs []*job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, earlier := range slices.Clone(s.ledgers) {
		if earlier.alive.Err() != nil {
			s.shut(earlier)
		}
	}
	s.ledgers = append(s.ledgers, l)
	slices.SortFunc(s.ledgers, func(a, b *ledger) int { return cmp.Compare(a.lease.Group, b.lease.Group) })
	for _, j := range jobs {
		if s.jobs[j.ID] != nil {
			continue // A restored backup has brought it a second time.
		}
		j.ledger, l.jobs, l.tasks = l, l.jobs+1, l.tasks+j.Count
		s.adopt(j)
		l.used.Add(j.storedSize())
		if s.finishIfComplete(j); j.unindexed {
			s.finish(j, adminapi.JobFailed, "its list of inputs is damaged")
		}
	}
	slices.SortStableFunc(s.active, func(a, b *job) int { return a.Submitted.Compare(b.Submitted) })
	s.askAgain()
	s.nudge()
}

// shut forgets a ledger that has ended, and with it its tasks. Locked.
func (s *Service) shut(l *ledger) {
	s.ledgers = slices.DeleteFunc(s.ledgers, func(other *ledger) bool { return other == l })
	s.active = slices.DeleteFunc(s.active, func(j *job) bool { return j.ledger == l })
	maps.DeleteFunc(s.jobs, func(_ string, j *job) bool { return j.ledger == l })
	s.nudge()
}

// busy reports whether the ledger's end would undo any work. Locked.
func (s *Service) busy(l *ledger) bool {
	return l.receiving > 0 || slices.ContainsFunc(s.active, func(j *job) bool { return j.ledger == l && (j.attempts > 0 || j.closing) })
}

// tend moves or dissolves the ledger when that is due. Tasks end with their coordinator, so
// it goes home only while none runs. On a node that is drained or out of disk
// they have as long as on one that stops.
func (s *Service) tend(l *ledger) {
	// These are when it last had a use, was not evicted, and failed to move.
	needed, settled, refused := time.Now(), time.Now(), time.Time{}
	periodic.Run(l.alive, tendEvery, func() {
		now, wanted := time.Now(), l.lease.Wanted() && time.Since(refused) > moveAgain
		evicted := wanted && (s.Store.Drained() || !l.lease.HasRoom(chunkSize))
		if !evicted {
			settled = now
		}
		s.mu.Lock()
		busy := s.busy(l)
		// New jobs go elsewhere if the home is gone, or has another ledger.
		if own := s.ledgerOf(s.NodeID); busy || l.jobs > 0 || own == l || l.lease.Home != s.NodeID && s.Peers.Conn(l.lease.Home) != nil {
			needed = now
		}
		move, dissolve := wanted && !busy || now.Sub(settled) > s.Config.DrainTimeout/10, now.Sub(needed) > spareTime
		if l.moving && !move && !evicted {
			s.nudge()
		}
		l.moving = move || evicted || dissolve
		s.mu.Unlock()
		if dissolve {
			l.lease.Dissolve(l.alive)
		} else if move && !l.lease.HandOver(l.alive) {
			refused = time.Now()
		}
	})
}
