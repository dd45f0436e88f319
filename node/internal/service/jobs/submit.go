package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

const (
	// maxKeptTasks bounds the tasks of a group's jobs, which its keeper holds in memory.
	maxKeptTasks = 500_000
	// defaultMemory is for a function in a node's configuration, which declares none.
	defaultMemory = 256 << 20
	// A job's ID starts with this much of its home's, which is where nodes look first.
	idPrefix = 8
	// passTries is how many peers a drained node asks to take a job.
	passTries = 3
)

// errNotReady means that a job has not been read, and may be offered again.
var errNotReady = httperr.New(httperr.Rejected, "no node is ready to take the job; try again")

// Request is a job to take. A zero Memory, Millicores or Timeout stands for the default.
type Request struct {
	Function, Tenant string
	Memory           int64
	Millicores       int32
	Timeout          time.Duration
	// Next returns the next input, or io.EOF. The last one is then read no more.
	Next func() (name string, content io.Reader, err error) `json:"-"`
}

func bytesText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Submit returns once a majority of its group's copies has the job. After an error nothing
// of it is kept, unless the error says that it may be.
func (s *Service) Submit(ctx context.Context, request Request) (report adminapi.Job, err error) {
	if _, err := config.ParseName(request.Function); err != nil {
		return report, httperr.New(httperr.BadRequest, "function: %v", err)
	}
	if s.Store.Drained() {
		// It keeps the job itself only if no other node will.
		others := s.Peers.Members()[1:]
		for _, at := range rand.Perm(len(others))[:min(len(others), passTries)] {
			if report, err = s.pass(ctx, others[at].ID, request); !errors.Is(err, errNotReady) {
				return report, err
			}
		}
	}
	var lacking string
	s.settling(ctx, func() (bool, string) {
		var l *ledger
		if l, err = s.enter(s.NodeID); err == nil {
			report, err = s.take(ctx, l, request)
		}
		for _, c := range s.Store.Own(kind) {
			if lacking = c.Group; errors.Is(err, errNotReady) && c.Leader != "" && c.Leader != s.NodeID {
				report, err = s.pass(ctx, c.Leader, request)
			}
		}
		return !errors.Is(err, errNotReady), lacking
	})
	if errors.Is(err, errNotReady) && lacking != "" {
		return report, httperr.New(httperr.Unreachable, "the job was not taken: %s", s.Store.Trouble(lacking))
	}
	return report, err
}

// enter returns the ledger for a new job: that of the home if it is here, or else this
// node's own. The ledger stays until take has followed.
func (s *Service) enter(home string) (*ledger, error) {
	s.mu.Lock()
	l, leaving := cmp.Or(s.ledgerOf(home), s.ledgerOf(s.NodeID)), s.draining || s.alive.Err() != nil
	if l != nil && !leaving {
		l.receiving++
	}
	s.mu.Unlock()
	switch {
	case leaving:
		return nil, httperr.New(httperr.Rejected, "this node is shutting down; give the job to another")
	case l != nil:
		return l, nil
	}
	if err := s.found(); err != nil {
		return nil, httperr.New(httperr.Rejected, "cannot store the job: %v", err)
	}
	return nil, errNotReady
}

func (s *Service) leave(l *ledger) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.receiving--
}

// reserve counts a job of that many tasks in, or out again, or says why it cannot.
func (s *Service) reserve(l *ledger, jobs, tasks int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case jobs >= 0 && l.jobs >= l.rules.MaxJobs:
		return httperr.New(httperr.Rejected, "node %s keeps %d jobs already; remove some with `dunlin job remove`, or raise max_jobs", l.rules.Node, l.jobs)
	case jobs >= 0 && l.tasks+tasks > maxKeptTasks:
		return httperr.New(httperr.Rejected, "node %s keeps %d tasks already; remove jobs with `dunlin job remove`, or use another node", l.rules.Node, l.tasks)
	}
	l.jobs, l.tasks = l.jobs+jobs, l.tasks+tasks
	return nil
}

// take stores a job in a ledger that has been entered, and starts it.
func (s *Service) take(ctx context.Context, l *ledger, request Request) (report adminapi.Job, err error) {
	defer s.leave(l)
	j := &job{ledger: l, record: record{ID: fmt.Sprintf("%s-%08x", l.lease.Home[:idPrefix], rand.Uint32())}}
	if err = s.reserve(l, 0, 0); err == nil {
		j.terms, err = s.negotiate(ctx, request)
	}
	if err != nil {
		return report, err
	}
	file := l.draft()
	defer file.Close()
	if j.Inputs, err = receiveInputs(file, request); err != nil {
		return report, err
	}
	j.Count, j.Submitted, j.tasks = len(j.Inputs), time.Now(), make([]progress, len(j.Inputs))
	if err := s.reserve(l, 1, j.Count); err != nil {
		return report, err
	}
	if err = file.keep(inputsKey(j.ID), set(recordKey(j.ID), j.record), set(indexKey(j.ID), j.Inputs)); err != nil {
		_ = s.reserve(l, -1, -j.Count) // That cannot fail.
	}
	switch {
	case errors.Is(err, replicated.ErrUnsure):
		return report, httperr.New(httperr.Unreachable, "the job was not confirmed, but may yet run as %s: %s", j.ID, s.Store.Trouble(l.lease.Group))
	case errors.Is(err, replicated.ErrNoMajority):
		return report, httperr.New(httperr.Unreachable, "the job was not taken: %s", s.Store.Trouble(l.lease.Group))
	case err != nil:
		return report, httperr.New(httperr.Rejected, "cannot store the job: %v", err)
	}
	s.Log.Info("a job was taken", zap.String("job", j.ID), zap.String("function", j.Function), zap.Int("tasks", j.Count))

	s.mu.Lock()
	defer s.mu.Unlock()
	// If the ledger has ended meanwhile, the next finds the job.
	if l.alive.Err() == nil {
		if !slices.Contains(s.functions(), j.Function) {
			s.askAgain()
		}
		s.adopt(j)
		s.nudge()
	}
	return s.report(j, true), nil
}

// receiveInputs writes them end to end.
func receiveInputs(file *draft, request Request) (inputs []input, err error) {
	var names adminapi.OutputNames
	for {
		name, content, err := request.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if len(inputs) == adminapi.MaxTasks {
			return nil, httperr.New(httperr.BadRequest, "a job has at most %d inputs; split it", adminapi.MaxTasks)
		}
		offset := file.size
		if err == nil {
			_, err = io.Copy(file, content)
		}
		switch {
		case errors.Is(err, errStoreFull) && file.size > file.ledger.rules.Store-chunkSize:
			return nil, httperr.New(httperr.BodyTooLarge, "the inputs are larger than job_store, which is %s", bytesText(file.ledger.rules.Store))
		case file.err != nil:
			return nil, httperr.New(httperr.Rejected, "cannot store the job: %v", err)
		case err != nil:
			return nil, httperr.New(httperr.BadRequest, "cannot read input %d: %v", len(inputs)+1, err)
		}
		inputs = append(inputs, input{names.Next(name), offset, file.size - offset})
	}
	if len(inputs) == 0 {
		return nil, httperr.New(httperr.BadRequest, "a job needs at least one input")
	}
	return inputs, nil
}

// negotiate asks every node about the function, and fixes the job's terms if one
// of them could ever run it.
func (s *Service) negotiate(ctx context.Context, request Request) (terms, error) {
	var rooms []*jobv1.RoomResponse
	for _, a := range peers.AskEach(ctx, s.Peers, s.Peers.Members(), askTimeout, func(ctx context.Context, node peers.Node) (*jobv1.RoomResponse, error) {
		return jobv1.NewWorkerServiceClient(node).Room(ctx, &jobv1.RoomRequest{Coordinator: s.NodeID, Functions: []string{request.Function}})
	}) {
		if a.Err == nil {
			rooms = append(rooms, a.Value)
		}
	}
	// This node comes first, so its word counts while a deploy spreads.
	at := slices.IndexFunc(rooms, func(room *jobv1.RoomResponse) bool { return offerOf(room, request.Function).GetKnown() })
	if at < 0 {
		hint := "deploy it first"
		if closest, ok := suggest.Closest(request.Function, s.Apps.FunctionNames()); ok {
			hint = fmt.Sprintf("did you mean %q?", closest)
		}
		return terms{}, httperr.New(httperr.UnknownFunction, "no node has a function named %q; %s", request.Function, hint)
	}
	offer := offerOf(rooms[at], request.Function)
	t := terms{
		Function: request.Function, Tenant: request.Tenant, Memory: cmp.Or(request.Memory, offer.GetMemoryBytes(), defaultMemory) / mib * mib,
		Millicores: cmp.Or(request.Millicores, 1000), Timeout: cmp.Or(request.Timeout, time.Duration(offer.GetTimeoutNs()), s.Config.JobTimeout),
	}
	if err := json.Unmarshal(offer.GetElastic(), &t.Elastic); err != nil {
		return t, fmt.Errorf("cannot read the function's elastic settings: %w", err)
	}
	if reason := t.obstacleIn(rooms); reason != "" {
		return t, httperr.New(httperr.Conflict, "%s", reason)
	}
	return t, nil
}

func offerOf(room *jobv1.RoomResponse, function string) *jobv1.Offer {
	for _, offer := range room.GetOffers() {
		if offer.GetFunction() == function {
			return offer
		}
	}
	return nil
}

// refusalOf says why a node could not run a task at full size even if it were idle.
func (t terms) refusalOf(room *jobv1.RoomResponse) string {
	switch offer := offerOf(room, t.Function); {
	case offer == nil:
		return "the node has not answered"
	case offer.GetRefusal() != "":
		return offer.GetRefusal()
	case room.GetMaxMemoryBytes() < t.Memory:
		return fmt.Sprintf("a task asks for %s of memory, and the node has %s in all", bytesText(t.Memory), bytesText(room.GetMaxMemoryBytes()))
	case room.GetMillicores() < t.Millicores:
		return fmt.Sprintf("a task asks for %g cores, and the node's job_cores is %g", float64(t.Millicores)/1000, float64(room.GetMillicores())/1000)
	}
	return ""
}

// obstacleIn says why none of the nodes could run a task, if none could.
func (t terms) obstacleIn(rooms []*jobv1.RoomResponse) string {
	const shown = 3
	reasons := map[string]bool{}
	for _, room := range rooms {
		reason := t.refusalOf(room)
		if reason == "" {
			return ""
		}
		reasons[reason] = true
	}
	all := slices.Sorted(maps.Keys(reasons))
	return fmt.Sprintf("no node can run %s: %s", t.Function, cmp.Or(strings.Join(all[:min(len(all), shown)], "; "), "none has answered"))
}
