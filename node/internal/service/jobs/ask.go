package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

const (
	askTimeout = 3 * time.Second
	// keeperTimeout allows for an election, and for a keeper's disk.
	keeperTimeout = 25 * time.Second
	// A request waits moveTime for a group that no node leads, as it may be on its way, and up
	// to electionTime if enough of its copies answer to choose a leader.
	moveTime, electionTime = 2 * time.Second, 15 * time.Second
)

var idForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[0-9a-f]{8}-[0-9a-f]{8}$`) })

// settling tries until it is done, or that long has passed. A try names any group that it lacks.
func (s *Service) settling(ctx context.Context, try func() (done bool, lacking string)) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, electionTime)
	defer cancel()
	_ = backoff.Policy{Min: 5 * time.Millisecond, Max: moveTime / 4}.Poll(ctx, func() bool {
		late := time.Since(began) > moveTime
		done, lacking := try()
		return done || late && (lacking == "" || !slices.ContainsFunc(replicated.Survey(ctx, s.Peers).Groups, func(g adminapi.StoreGroup) bool {
			return g.ID == lacking && !g.Stranded
		}))
	}) // The last try stands.
}

// census is what nodes have said of their jobs.
type census struct {
	jobs map[string]adminapi.Job
	// keeper is the node that has the one job that was asked about.
	keeper string
	// groups has, by ID, those that any node has a copy of, as their leader tells it if one does.
	groups map[string]*jobv1.Group
	// answered has the nodes' IDs, and silent the names of the others.
	answered, silent []string
}

// survey asks about one job until a node has it, or with no ID about all.
func (s *Service) survey(ctx context.Context, members []discovery.Member, id string) census {
	ctx, enough := context.WithCancel(ctx)
	defer enough()
	c := census{jobs: map[string]adminapi.Job{}, groups: map[string]*jobv1.Group{}}
	var mu sync.Mutex
	c.silent = peers.Silent(peers.AskEach(ctx, s.Peers, members, askTimeout, func(ctx context.Context, node peers.Node) (any, error) {
		answer, err := jobv1.NewJobServiceClient(node).List(ctx, &jobv1.ListRequest{Job: id})
		if err != nil {
			return nil, err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, text := range answer.GetReports() {
			var report adminapi.Job
			if err := json.Unmarshal(text, &report); err != nil {
				return nil, err
			}
			if c.jobs[report.ID] = report; report.ID == id {
				c.keeper = node.ID
				enough()
			}
		}
		for _, g := range answer.GetGroups() {
			if known := c.groups[g.GetId()]; known == nil || known.GetHome() == "" || g.GetTrouble() == "" {
				c.groups[g.GetId()] = g
			}
		}
		c.answered = append(c.answered, node.ID)
		return nil, nil
	}))
	return c
}

// keeperOf finds the node that keeps a job. It says that there is no such job only once
// every group that could have it has been heard from, and otherwise names one that has not.
func (s *Service) keeperOf(ctx context.Context, id string) (node, lacking string, err error) {
	home, members := id[:idPrefix], s.Peers.Members()
	isHome := func(node string) bool { return strings.HasPrefix(node, home) }
	s.mu.Lock()
	j, last := s.jobs[id], s.lastFound
	s.mu.Unlock()
	if j != nil && j.ledger.alive.Err() == nil {
		return s.NodeID, "", nil
	}
	likely, cancel := context.WithTimeout(ctx, askTimeout/6)
	defer cancel()
	c := s.survey(likely, slices.DeleteFunc(slices.Clone(members), func(m discovery.Member) bool { return !isHome(m.ID) && (last.job != id || last.node != m.ID) }), id)
	if c.keeper == "" {
		c = s.survey(ctx, members, id)
	}
	if c.keeper != "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lastFound.job, s.lastFound.node = id, c.keeper
		return c.keeper, "", nil
	}
	covered := slices.ContainsFunc(c.answered, isHome)
	for _, g := range c.groups {
		if (isHome(g.GetHome()) || g.GetHome() == "") && g.GetTrouble() != "" {
			return "", g.GetId(), httperr.New(httperr.Rejected, "no node can answer for job %s now: %s; see `dunlin store`", id, g.GetTrouble())
		}
		covered = covered || isHome(g.GetHome())
	}
	if !covered {
		return "", "", httperr.New(httperr.Rejected, "job %s was taken by a node whose ID starts with %s, and no node that answers has a copy of its jobs; the job goes on when one returns", id, home)
	}
	return "", "", httperr.New(httperr.NotFound, "there is no job %q; a job is removed job_keep after its end", id)
}

// askKeeper puts a question to a job's keeper, and again if the job moves meanwhile.
func askKeeper[T any](ctx context.Context, s *Service, id string, question func(jobv1.JobServiceClient) (T, error)) (answer T, err error) {
	if !idForm().MatchString(id) {
		return answer, httperr.New(httperr.NotFound, "there is no job %.40q; `dunlin job list` shows the IDs", id)
	}
	s.settling(ctx, func() (done bool, lacking string) {
		var node string
		if node, lacking, err = s.keeperOf(ctx, id); err == nil {
			err = peers.ErrLeft
			if conn := s.Peers.Conn(node); conn != nil {
				answer, err = question(jobv1.NewJobServiceClient(conn))
			}
			err = explain(err)
		}
		refusal, _ := errors.AsType[*httperr.Error](err)
		return refusal == nil || refusal.Slug != httperr.Rejected, lacking
	})
	return answer, err
}

// explain turns a keeper's error into the admin API's.
func explain(err error) error {
	switch answer := status.Convert(err); answer.Code() {
	case codes.OK:
		return nil
	case codes.NotFound:
		return httperr.New(httperr.NotFound, "%s", answer.Message())
	case codes.FailedPrecondition:
		return httperr.New(httperr.Conflict, "%s", answer.Message())
	case codes.Unknown:
		return httperr.New(httperr.Internal, "%s", answer.Message())
	default:
		return httperr.New(httperr.Rejected, "the node that keeps the job does not answer: %s", answer.Message())
	}
}

// List reports on the jobs of every node.
func (s *Service) List(ctx context.Context) (list adminapi.JobList) {
	s.settling(ctx, func() (whole bool, lacking string) {
		c := s.survey(ctx, s.Peers.Members(), "")
		list = adminapi.JobList{Jobs: slices.AppendSeq([]adminapi.Job{}, maps.Values(c.jobs)), Silent: c.silent}
		for _, g := range c.groups {
			if g.GetTrouble() != "" {
				list.Silent, lacking = append(list.Silent, cmp.Or(g.GetHomeName(), g.GetHome(), "group "+g.GetId())), g.GetId()
			}
		}
		list.Incomplete = lacking != ""
		return !list.Incomplete, lacking
	})
	list.Silent = slices.Compact(slices.Sorted(slices.Values(list.Silent)))
	slices.SortFunc(list.Jobs, func(a, b adminapi.Job) int { return cmp.Or(a.Submitted.Compare(b.Submitted), cmp.Compare(a.ID, b.ID)) })
	return list
}

// Get reports on any node's job, once it is over or after the wait.
func (s *Service) Get(ctx context.Context, id string, tasks bool, wait time.Duration) (json.RawMessage, error) {
	due := time.Now().Add(wait)
	ctx, cancel := context.WithDeadline(ctx, due.Add(keeperTimeout))
	defer cancel()
	answer, err := askKeeper(ctx, s, id, func(keeper jobv1.JobServiceClient) (*jobv1.GetResponse, error) {
		return keeper.Get(ctx, &jobv1.GetRequest{Job: id, Tasks: tasks, WaitNs: int64(time.Until(due))})
	})
	return answer.GetReport(), err
}

// Cancel stops any node's job unless it is over, and perhaps removes it.
func (s *Service) Cancel(ctx context.Context, id string, remove bool) (json.RawMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, keeperTimeout)
	defer cancel()
	answer, err := askKeeper(ctx, s, id, func(keeper jobv1.JobServiceClient) (*jobv1.CancelResponse, error) {
		return keeper.Cancel(ctx, &jobv1.CancelRequest{Job: id, Remove: remove})
	})
	return answer.GetReport(), err
}

// Output opens what a task of any node's job wrote, until ctx ends.
func (s *Service) Output(ctx context.Context, id string, index int32) (content io.Reader, size int64, err error) {
	var stream jobv1.JobService_OutputClient
	first, err := askKeeper(ctx, s, id, func(keeper jobv1.JobServiceClient) (_ *jobv1.OutputResponse, err error) {
		if stream, err = keeper.Output(ctx, &jobv1.OutputRequest{Job: id, Index: index}); err != nil {
			return nil, err
		}
		return stream.Recv()
	})
	return &pieces{next: func() ([]byte, error) {
		message, err := stream.Recv()
		return message.GetData(), err
	}}, first.GetSizeBytes(), err
}
