package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
)

// pass has a peer take a job. It reads no input unless the peer is ready.
func (s *Service) pass(ctx context.Context, node string, request Request) (report adminapi.Job, err error) {
	conn := s.Peers.Conn(node)
	if conn == nil {
		return report, errNotReady
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	late := time.AfterFunc(moveTime+askTimeout, cancel)
	text, _ := json.Marshal(request) // It has only strings and whole numbers.
	stream, err := jobv1.NewJobServiceClient(conn).Submit(ctx)
	if err == nil {
		_ = stream.Send(&jobv1.SubmitRequest{Job: text, Home: s.NodeID}) // A failure shows in what is received.
		_, err = stream.Recv()
	}
	if !late.Stop() || err != nil {
		return report, errNotReady
	}
	if err := sendInputs(stream, request); err != nil {
		return report, err
	}
	switch answer, err := stream.Recv(); {
	case err != nil:
		return report, httperr.New(httperr.Unreachable, "the job was not confirmed, but may yet run; see `dunlin job list`: %s", status.Convert(err).Message())
	case answer.GetSlug() != "":
		return report, httperr.New(answer.GetSlug(), "%s", answer.GetMessage())
	default:
		err = json.Unmarshal(answer.GetReport(), &report)
		return report, err
	}
}

// sendInputs reports only the client's faults. The peer's show in what is received.
func sendInputs(stream jobv1.JobService_SubmitClient, request Request) error {
	var unsent error
	for count := 1; unsent == nil; count++ {
		name, content, err := request.Next()
		if errors.Is(err, io.EOF) {
			_ = stream.CloseSend()
			break
		}
		if err == nil {
			unsent = stream.Send(&jobv1.SubmitRequest{Name: append([]byte{}, name...)})
			_, err = io.Copy(chunks(func(data []byte) error {
				unsent = stream.Send(&jobv1.SubmitRequest{Data: data})
				return unsent
			}), content)
		}
		if err != nil && unsent == nil {
			return httperr.New(httperr.BadRequest, "cannot read input %d: %v", count, err)
		}
	}
	return nil
}

// Submit implements JobService.
func (k keeper) Submit(stream jobv1.JobService_SubmitServer) error {
	first, err := stream.Recv()
	var request Request
	if err == nil {
		err = json.Unmarshal(first.GetJob(), &request)
	}
	if err != nil {
		return err
	}
	var l *ledger
	if !k.s.Store.Drained() {
		k.s.settling(stream.Context(), func() (bool, string) {
			l, err = k.s.enter(first.GetHome())
			return !errors.Is(err, errNotReady), ""
		})
	}
	if l == nil {
		return status.Error(codes.Unavailable, errNotReady.Message)
	}
	_ = stream.Send(&jobv1.SubmitResponse{}) // A broken stream fails the first input.
	request.Next = inputsFrom(stream)
	report, err := k.s.take(stream.Context(), l, request)
	if refusal, ok := errors.AsType[*httperr.Error](err); ok {
		return stream.Send(&jobv1.SubmitResponse{Slug: refusal.Slug, Message: []byte(refusal.Message)})
	} else if err != nil {
		return stream.Send(&jobv1.SubmitResponse{Slug: httperr.Internal, Message: []byte(err.Error())})
	}
	text, err := json.Marshal(report)
	if err != nil {
		return err
	}
	return stream.Send(&jobv1.SubmitResponse{Report: text})
}

// inputsFrom returns a Request's Next. Each input must be read to its end.
func inputsFrom(stream jobv1.JobService_SubmitServer) func() (string, io.Reader, error) {
	var last *jobv1.SubmitRequest
	var err error
	return func() (string, io.Reader, error) {
		if last == nil && err == nil {
			last, err = stream.Recv()
		}
		return string(last.GetName()), &pieces{next: func() ([]byte, error) {
			if last, err = stream.Recv(); err == nil && last.Name != nil {
				return nil, io.EOF
			}
			return last.GetData(), err
		}}, err
	}
}
