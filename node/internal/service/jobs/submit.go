package jobs

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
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
)

const (
	// maxKeptTasks bounds the tasks of all of a node's jobs, which it holds in memory.
	maxKeptTasks = 500_000
	// defaultMemory is for a function in a node's configuration, which declares none.
	defaultMemory = 256 << 20
	// A job's ID starts with this much of its node's, by which any node finds it.
	idPrefix = 8
)

// Request is a job to take. A zero Memory, Millicores or Timeout stands for the default.
type Request struct {
	Function, Tenant string
	Memory           int64
	Millicores       int32
	Timeout          time.Duration
	// Next returns the next input, or io.EOF. The last one is then read no more.
	Next func() (name string, content io.Reader, err error)
}

func bytesText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Submit returns once the job is on disk. After an error nothing of it is kept.
func (s *Service) Submit(ctx context.Context, request Request) (report adminapi.Job, err error) {
	if _, err := config.ParseName(request.Function); err != nil {
		return report, httperr.New(httperr.BadRequest, "function: %v", err)
	}
	s.mu.Lock()
	err = s.hasRoomFor(1)
	s.mu.Unlock()
	var random [4]byte
	rand.Read(random[:])
	r := record{ID: s.NodeID[:idPrefix] + "-" + hex.EncodeToString(random[:])}
	if err == nil {
		r.terms, err = s.negotiate(ctx, request)
	}
	if err != nil {
		return report, err
	}
	defer func() {
		if err != nil {
			_ = s.store.remove(r.ID) // Files without a record go at the next start.
		}
	}()
	if r.Inputs, err = s.receive(r.ID, request); err != nil {
		return report, err
	}
	r.Submitted = time.Now()
	if err := s.store.add(r); err != nil {
		return report, httperr.New(httperr.Rejected, "cannot store the job: %v", err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.hasRoomFor(len(r.Inputs)); err != nil {
		return report, err
	}
	if !slices.Contains(s.functions(), r.Function) {
		s.askAgain()
	}
	j := &job{record: r, tasks: make([]progress, len(r.Inputs))}
	s.adopt(j)
	s.nudge()
	s.Log.Info("a job was taken", zap.String("job", r.ID), zap.String("function", r.Function), zap.Int("tasks", len(r.Inputs)))
	return s.report(j, true), nil
}

// hasRoomFor says why the node cannot take a job of that many tasks. Locked.
func (s *Service) hasRoomFor(tasks int) error {
	switch {
	case s.draining || s.alive.Err() != nil:
		return httperr.New(httperr.Rejected, "this node is shutting down; give the job to another")
	case len(s.jobs) >= s.Config.MaxJobs:
		return httperr.New(httperr.Rejected, "this node keeps %d jobs already; remove some with `dunlin job remove`, or raise max_jobs", len(s.jobs))
	case s.tasks+tasks > maxKeptTasks:
		return httperr.New(httperr.Rejected, "this node keeps %d tasks already; remove jobs with `dunlin job remove`, or use another node", s.tasks)
	}
	return nil
}

// receive puts the inputs on disk.
func (s *Service) receive(id string, request Request) (inputs []input, err error) {
	file, err := s.store.create(s.store.inputs(id))
	if err != nil {
		return nil, httperr.New(httperr.Rejected, "cannot store the job: %v", err)
	}
	defer file.file.Close()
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
		case errors.Is(err, errStoreFull) && file.stored > s.store.limit-chunkSize:
			return nil, httperr.New(httperr.BodyTooLarge, "the inputs are larger than job_store, which is %s", bytesText(s.store.limit))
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
	if err := file.keep(); err != nil {
		return nil, httperr.New(httperr.Rejected, "cannot store the job: %v", err)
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
