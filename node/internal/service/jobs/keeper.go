package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
)

// keeper answers any node's questions about this node's jobs.
type keeper struct {
	jobv1.UnimplementedJobServiceServer
	s *Service
}

func (k keeper) find(id string) (*job, error) {
	k.s.mu.Lock()
	defer k.s.mu.Unlock()
	if j := k.s.jobs[id]; j != nil {
		return j, nil
	}
	return nil, status.Errorf(codes.NotFound, "there is no job %.40q; a job is removed %v after its end", id, k.s.Config.JobKeep)
}

func (k keeper) encode(j *job, tasks bool) ([]byte, error) {
	k.s.mu.Lock()
	report := k.s.report(j, tasks)
	k.s.mu.Unlock()
	return json.Marshal(report)
}

// List implements JobService.
func (k keeper) List(context.Context, *jobv1.ListRequest) (*jobv1.ListResponse, error) {
	var reports []adminapi.Job
	k.s.mu.Lock()
	for _, j := range k.s.jobs {
		reports = append(reports, k.s.report(j, false))
	}
	k.s.mu.Unlock()
	list := new(jobv1.ListResponse)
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
	case <-k.s.alive.Done():
		return nil, status.Error(codes.Unavailable, errLeaving.Error())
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
	k.s.finish(j, adminapi.JobCancelled, "")
	k.s.mu.Unlock()
	select {
	case <-j.over:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-k.s.alive.Done():
		return nil, status.Error(codes.Unavailable, errLeaving.Error())
	}
	report, err := k.encode(j, false)
	if err == nil && r.GetRemove() {
		err = k.s.remove(j)
	}
	return &jobv1.CancelResponse{Report: report}, err
}

// remove deletes a job that is over.
func (s *Service) remove(j *job) error {
	s.mu.Lock()
	kept := s.jobs[j.ID] == j
	if kept {
		delete(s.jobs, j.ID)
		s.tasks -= len(j.tasks)
	}
	s.mu.Unlock()
	if !kept {
		return nil
	}
	return s.store.remove(j.ID)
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
	file, err := k.s.store.open(k.s.store.output(j.ID, index), 0, t.OutputSize)
	if errors.Is(err, fs.ErrNotExist) {
		return status.Errorf(codes.NotFound, "the output of task %d of job %s has been removed", index, j.ID)
	} else if err != nil {
		return err
	}
	defer file.Close()
	if err := stream.Send(&jobv1.OutputResponse{SizeBytes: t.OutputSize}); err != nil {
		return err
	}
	_, err = chunks(func(data []byte) error { return stream.Send(&jobv1.OutputResponse{Data: data}) }).from(file)
	return err
}
