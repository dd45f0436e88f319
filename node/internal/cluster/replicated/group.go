package replicated

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/storev1"
	"github.com/dunlin-faas/dunlin/internal/storage/atrest"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const scrubEvery = 24 * time.Hour

// group is this node's place for a copy, whether that runs, has failed or is yet to come.
type group struct {
	store  *Store
	folder folder
	// running is nil while the copy is closed, and closed then says how it stands.
	running atomic.Pointer[replica]
	closed  atomic.Pointer[storev1.Copy]
	// lost is set if the copy must never run again.
	lost, removed atomic.Bool
	// locked is set if it last failed for lack of a cluster key.
	locked atomic.Bool
	// busy is set while a chore runs.
	busy atomic.Bool

	// receiving guards incoming, and is taken before mu.
	receiving sync.Mutex
	incoming  *incoming

	// mu orders opening, closing and replacing the copy.
	mu sync.Mutex
	// These say when each chore is due, and how long the last wait for it was.
	reopen, inquiry, sweep, scrub time.Time
	reopenWait, inquiryWait       time.Duration
}

func (s *Store) newGroup(id string) *group {
	g := &group{store: s, folder: folder{path: filepath.Join(s.top, id), group: id, cipher: s.Cipher, peers: s.Peers}}
	g.closed.Store(&storev1.Copy{Header: &storev1.Header{Group: id}, Fault: "it is not open yet"})
	return g
}

func (g *group) describe() *storev1.Copy {
	if r := g.running.Load(); r != nil && r.life.Err() == nil {
		return r.describe()
	} else if r != nil {
		return g.withFault(r.describe(), context.Cause(r.life))
	}
	return g.closed.Load()
}

func (g *group) withFault(c *storev1.Copy, cause error) *storev1.Copy {
	return &storev1.Copy{Header: c.Header, Voters: c.Voters, LastIndex: c.LastIndex, LastTerm: c.LastTerm, Fault: fmt.Sprintf("%.500s", cause)}
}

func (g *group) exists(name string) bool {
	_, err := os.Stat(g.folder.place(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// openDisk also notes what the file says of the copy. It needs g.mu.
func (g *group) openDisk() (*disk, *storev1.Header, error) {
	path := g.folder.place(databaseFile)
	if !g.exists(databaseFile) {
		return nil, nil, errNoCopy
	}
	d, header, err := openDisk(path, g.store.Cipher)
	if err != nil {
		return nil, nil, err
	}
	if header == nil {
		d.close()
		return nil, nil, schema.Refuse(path, boltstore.Damaged("it has no header"))
	}
	c := &storev1.Copy{Header: header, Voters: confOf(header).Voters, LastIndex: header.CompactedIndex, LastTerm: header.CompactedTerm}
	if entries, _ := d.readLog(header); len(entries) > 0 { // Whoever needs them reports it.
		c.LastIndex, c.LastTerm = entries[len(entries)-1].GetIndex(), entries[len(entries)-1].GetTerm()
	}
	g.closed.Store(g.withFault(c, errors.New("it is not open yet")))
	return d, proto.CloneOf(header), nil
}

var errNoCopy = errors.New("it has not arrived yet")

// open starts the copy, if it can run. It needs g.mu.
func (g *group) open() {
	if g.running.Load() != nil || g.lost.Load() || g.removed.Load() || g.store.life.Err() != nil {
		return
	}
	d, header, err := g.openDisk()
	if err != nil {
		g.fail(err)
		return
	}
	var r *replica
	switch stale := g.exists(datadir.StaleMark); {
	// An only copy has promised nothing to any other, but its ID may be in use.
	case header.Group != g.folder.group || stale && len(header.Members) == 1:
		err = g.refound(d, header, false)
	case stale:
		err = errStale
	default:
		r, err = loadReplica(g.store, g.folder, d, header)
	}
	if r == nil {
		d.close()
		g.fail(err)
		return
	}
	g.running.Store(r)
	g.locked.Store(false)
	g.inquiry, g.inquiryWait = time.Now().Add(restTicks*g.store.tick), 0
	r.start()
}

// fail notes why the copy does not run, and when to try again. It needs g.mu.
func (g *group) fail(cause error) {
	if cause == nil || errors.Is(cause, errStopped) || errors.Is(cause, context.Canceled) {
		return
	}
	if time.Since(g.reopen) > graceTicks*g.store.tick {
		g.reopenWait = 0
	}
	g.reopenWait = backoff.Policy{Min: 2 * g.store.tick, Max: wakeTicks * g.store.tick}.Next(g.reopenWait)
	g.reopen = time.Now().Add(g.reopenWait)
	g.closed.Store(g.withFault(g.closed.Load(), cause))
	g.locked.Store(errors.Is(cause, atrest.ErrNoKey))
	if g.lost.Store(lost(cause)); lost(cause) {
		g.store.Log.Warn("a copy in the store is unusable, and waits to be replaced from the others; see `dunlin store`",
			zap.String("folder", g.folder.path), zap.Error(cause))
	} else if !errors.Is(cause, errNoCopy) && !errors.Is(cause, errDissolved) {
		g.store.rateLog().Warn("a copy in the store cannot run, and will be tried again", zap.String("folder", g.folder.path), zap.Error(cause))
	}
}

// halt stops the copy, and returns why it had stopped if it had. It needs g.mu.
func (g *group) halt() error {
	r := g.running.Load()
	if r == nil {
		return nil
	}
	r.stop(errStopped)
	r.working.Wait()
	r.disk.close()
	cause := context.Cause(r.life)
	g.closed.Store(g.withFault(r.describe(), cause))
	g.running.Store(nil)
	if errors.Is(cause, errStale) {
		// Without the mark it would be found out again, unless it voted first.
		_ = os.WriteFile(g.folder.place(datadir.StaleMark), nil, 0o600)
	}
	g.fail(cause)
	return cause
}

// tend does what is due. It may take long.
func (g *group) tend(now time.Time) {
	g.receiving.Lock()
	if g.incoming != nil && now.Sub(g.incoming.touched) > 2*partTimeout {
		g.dropIncoming()
	}
	arriving := g.incoming != nil
	g.receiving.Unlock()

	g.mu.Lock()
	var cause error
	if r := g.running.Load(); r != nil && r.life.Err() != nil {
		cause = g.halt()
	} else if r == nil && now.After(g.reopen) {
		g.open()
	}
	r, own := g.running.Load(), g.describe()
	inquire := !arriving && own.Leader == "" && now.After(g.inquiry)
	if own.Leader != "" {
		g.inquiry, g.inquiryWait = now.Add(restTicks*g.store.tick), 0
	} else if inquire {
		g.inquiryWait = backoff.Policy{Min: restTicks * g.store.tick, Max: graceTicks * g.store.tick}.Next(g.inquiryWait)
		g.inquiry = now.Add(g.inquiryWait)
	}
	sweep, scrub := r != nil && !arriving && now.After(g.sweep), r != nil && own.Leader != "" && now.After(g.scrub)
	if sweep {
		g.sweep = now.Add(orphanAge)
	}
	if scrub {
		g.scrub = now.Add(scrubEvery)
	}
	g.mu.Unlock()

	switch {
	case errors.Is(cause, errDissolved):
		g.store.markEnded(g.folder.group, everything)
		g.remove(own)
	case inquire && (!g.exists(databaseFile) || g.obsolete(own)):
		g.remove(own)
	}
	if sweep {
		r.sweep(now)
	}
	if scrub {
		g.store.life.Go(r.scrub)
	}
}

// obsolete asks the cluster whether a copy that has no leader is still of any use.
func (g *group) obsolete(own *storev1.Copy) bool {
	for _, a := range describeAll(g.store.life, g.store.Peers, g.folder.group) {
		for _, e := range a.Value.GetEnded() {
			if own.LastIndex <= e.UpTo {
				return true
			}
		}
		for _, c := range a.Value.GetCopies() {
			// A copy that cannot be read knows no ID, and goes once its node has no seat.
			seated := own.Header.Self == 0 && slices.ContainsFunc(c.Header.GetMembers(), func(m *storev1.Member) bool { return m.Node == g.store.NodeID })
			if c.Leader == a.ID && !seated && dropped(own, c.Header) {
				return true
			}
		}
	}
	return false
}

// remove deletes the copy, unless another has taken its place or is arriving.
func (g *group) remove(own *storev1.Copy) {
	g.receiving.Lock()
	defer g.receiving.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.incoming != nil || g.describe().Header.Self != own.Header.Self || g.removed.Load() {
		return
	}
	_ = g.halt()
	// A crash must not leave a database without its files.
	if err := errors.Join(os.RemoveAll(g.folder.place(databaseFile)), os.RemoveAll(g.folder.path)); err != nil {
		g.store.rateLog().Warn("cannot remove a copy that is no longer needed", zap.Error(err))
	}
	g.store.forget(g)
}
