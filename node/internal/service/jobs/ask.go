package jobs

import (
	"context"
	"encoding/json"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

const (
	askTimeout = 3 * time.Second
	// keeperTimeout allows for a keeper's disk.
	keeperTimeout = 20 * time.Second
)

var idForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[0-9a-f]{8}-[0-9a-f]{8}$`) })

// keeperOf finds the node that took a job.
func (s *Service) keeperOf(id string) (jobv1.JobServiceClient, error) {
	if !idForm().MatchString(id) {
		return nil, httperr.New(httperr.NotFound, "there is no job %.40q; `dunlin job list` shows the IDs", id)
	}
	for _, m := range s.Peers.Members() {
		if conn := s.Peers.Conn(m.ID); conn != nil && strings.HasPrefix(m.ID, id[:idPrefix]) {
			return jobv1.NewJobServiceClient(conn), nil
		}
	}
	return nil, httperr.New(httperr.Rejected, "job %s belongs to a node whose ID starts with %s, and no such node is in the cluster; the job goes on when it returns", id, id[:idPrefix])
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
		return httperr.New(httperr.Rejected, "the node that took the job does not answer: %s", answer.Message())
	}
}

// List reports on the jobs of every node.
func (s *Service) List(ctx context.Context) (list adminapi.JobList, err error) {
	answers := peers.AskEach(ctx, s.Peers, s.Peers.Members(), askTimeout, func(ctx context.Context, node peers.Node) (*jobv1.ListResponse, error) {
		return jobv1.NewJobServiceClient(node).List(ctx, &jobv1.ListRequest{})
	})
	list = adminapi.JobList{Jobs: []adminapi.Job{}, Silent: peers.Silent(answers)}
	for _, answer := range answers {
		for _, text := range answer.Value.GetReports() {
			var report adminapi.Job
			if err := json.Unmarshal(text, &report); err != nil {
				return list, err
			}
			list.Jobs = append(list.Jobs, report)
		}
	}
	slices.SortFunc(list.Jobs, func(a, b adminapi.Job) int { return a.Submitted.Compare(b.Submitted) })
	return list, nil
}

// Get reports on any node's job, once it is over or after the wait.
func (s *Service) Get(ctx context.Context, id string, tasks bool, wait time.Duration) (json.RawMessage, error) {
	client, err := s.keeperOf(id)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, wait+keeperTimeout)
	defer cancel()
	answer, err := client.Get(ctx, &jobv1.GetRequest{Job: id, Tasks: tasks, WaitNs: int64(wait)})
	return answer.GetReport(), explain(err)
}

// Cancel stops any node's job unless it is over, and perhaps removes it.
func (s *Service) Cancel(ctx context.Context, id string, remove bool) (json.RawMessage, error) {
	client, err := s.keeperOf(id)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, keeperTimeout)
	defer cancel()
	answer, err := client.Cancel(ctx, &jobv1.CancelRequest{Job: id, Remove: remove})
	return answer.GetReport(), explain(err)
}

// Output opens what a task of any node's job wrote, until ctx ends.
func (s *Service) Output(ctx context.Context, id string, index int32) (content io.Reader, size int64, err error) {
	client, err := s.keeperOf(id)
	if err != nil {
		return nil, 0, err
	}
	stream, err := client.Output(ctx, &jobv1.OutputRequest{Job: id, Index: index})
	if err != nil {
		return nil, 0, explain(err)
	}
	first, err := stream.Recv()
	return &pieces{next: func() ([]byte, error) {
		message, err := stream.Recv()
		return message.GetData(), err
	}}, first.GetSizeBytes(), explain(err)
}
