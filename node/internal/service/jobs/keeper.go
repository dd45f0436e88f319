package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

var errMoved = status.Error(codes.Unavailable, "the job is not kept there now; ask again")

// keeper answers any node's questions about the jobs that are kept here.
type keeper struct {
	jobv1.UnimplementedJobServiceServer
	s *Service
}

func (k keeper) find(id string) (*job, error) {
	k.s.mu.Lock()
	defer k.s.mu.Unlock()
	if j := k.s.jobs[id]; j != nil && j.ledger.alive.Err() == nil {
		return j, nil
	}
	// It may be kept elsewhere. The first release asks only the job's home, and takes NotFound as final.
	return nil, errMoved
}

func (k keeper) encode(j *job, tasks bool) ([]byte, error) {
	k.s.mu.Lock()
	report := k.s.report(j, tasks)
	k.s.mu.Unlock()
	return json.Marshal(report)
}

// List implements JobService.
func (k keeper) List(_ context.Context, r *jobv1.ListRequest) (*jobv1.ListResponse, error) {
	var reports []adminapi.Job
	list, copies := new(jobv1.ListResponse), k.s.Store.Copies(kind)
	k.s.mu.Lock()
	jobs := k.s.jobs
	if r.GetJob() != "" {
		jobs = map[string]*job{r.GetJob(): jobs[r.GetJob()]}
	}
	ledgers := slices.DeleteFunc(slices.Clone(k.s.ledgers), func(l *ledger) bool { return l.alive.Err() != nil })
	for _, j := range jobs {
		if j != nil && slices.Contains(ledgers, j.ledger) {
			reports = append(reports, k.s.report(j, false))
		}
	}
	k.s.mu.Unlock()
	for _, c := range copies {
		g := &jobv1.Group{Id: c.Group, Home: c.Home, HomeName: c.HomeName}
		if !slices.ContainsFunc(ledgers, func(l *ledger) bool { return l.lease.Group == c.Group }) {
			g.Trouble = clip("at " + k.s.Config.Name + ", " + k.s.Store.Trouble(c.Group))
		}
		list.Groups = append(list.Groups, g)
	}
	for _, report := range reports {
		text, err := json.Marshal(report)
		if err != nil {
			return nil, err
		}
		list.Reports = append(list.Reports, text)
	}
	return list, nil
}

// Get implements JobService.
func (k keeper) Get(ctx context.Context, r *jobv1.GetRequest) (*jobv1.GetResponse, error) {
	j, err := k.find(r.GetJob())
	if err != nil {
		return nil, err
	}
	select {
	case <-j.over:
	case <-time.After(time.Duration(r.GetWaitNs())):
	case <-ctx.Done():
	case <-j.ledger.alive.Done():
		return nil, errMoved
	}
	report, err := k.encode(j, r.GetTasks())
	return &jobv1.GetResponse{Report: report}, err
}

// Cancel implements JobService.
func (k keeper) Cancel(ctx context.Context, r *jobv1.CancelRequest) (*jobv1.CancelResponse, error) {
	j, err := k.find(r.GetJob())
	if err != nil {
		return nil, err
	}
	k.s.mu.Lock()
	j.doomed = j.doomed || r.GetRemove()
	k.s.finish(j, adminapi.JobCancelled, "")
	k.s.mu.Unlock()
	select {
	case <-j.over:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-j.ledger.alive.Done():
		return nil, errMoved
	}
	report, err := k.encode(j, false)
	if err == nil && r.GetRemove() {
		if err = k.s.remove(j); err != nil && j.ledger.alive.Err() != nil {
			err = errMoved
		}
	}
	return &jobv1.CancelResponse{Report: report}, err
}

// remove deletes a job that is over.
func (s *Service) remove(j *job) error {
	if err := j.ledger.write(j.removal()...); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs[j.ID] == j {
		delete(s.jobs, j.ID)
		j.ledger.jobs--
		j.ledger.tasks -= len(j.tasks)
		j.ledger.used.Add(-j.storedSize())
	}
	return nil
}

// Output implements JobService.
func (k keeper) Output(r *jobv1.OutputRequest, stream jobv1.JobService_OutputServer) error {
	j, err := k.find(r.GetJob())
	if err != nil {
		return err
	}
	index := int(r.GetIndex())
	if index < 0 || index >= len(j.Inputs) {
		return status.Errorf(codes.NotFound, "job %s has tasks 0 to %d", j.ID, len(j.Inputs)-1)
	}
	k.s.mu.Lock()
	t := j.tasks[index]
	k.s.mu.Unlock()
	if t.Outcome != adminapi.JobDone {
		return status.Errorf(codes.FailedPrecondition, "task %d of job %s is not done, and has no output", index, j.ID)
	}
	// The size goes with the first piece, so that an output which cannot be read is an error.
	begin := sync.OnceValue(func() error { return stream.Send(&jobv1.OutputResponse{SizeBytes: t.OutputSize}) })
	err = j.ledger.lease.Read(outputKey(j.ID, index), chunks(func(data []byte) error {
		return cmp.Or(begin(), stream.Send(&jobv1.OutputResponse{Data: data}))
	}))
	switch {
	case err == nil:
		return begin()
	case j.ledger.alive.Err() != nil:
		return errMoved
	case errors.Is(err, replicated.ErrNotFound):
		return status.Errorf(codes.NotFound, "the output of task %d of job %s has been removed", index, j.ID)
	}
	return err
}
