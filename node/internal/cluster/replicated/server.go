package replicated

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/proto/storev1"
)

var (
	errCopyLost   = status.Error(codes.NotFound, "the node has no such copy")
	errCopyClosed = status.Error(codes.Unavailable, "the copy is not running")
)

type server struct {
	storev1.UnimplementedStoreServiceServer
	s *Store
}

// Register lets peers reach this node's copies.
func (s *Store) Register(registrar grpc.ServiceRegistrar) {
	storev1.RegisterStoreServiceServer(registrar, server{s: s})
}

func explain(err error) string {
	if status.Code(err) == codes.Unimplemented {
		return "its release has no replicated store; upgrade it"
	}
	return status.Convert(err).Message()
}

// replica returns the running copy with that ID. It says that one is lost only if it is sure.
func (s *Store) replica(group string, id uint64) (*replica, error) {
	g := s.group(group)
	if g == nil || g.lost.Load() {
		return nil, errCopyLost
	}
	r := g.running.Load()
	switch own := g.describe().Header.Self; {
	case r != nil && r.id == id:
		return r, nil
	case own != 0 && own != id, r == nil && !g.exists(databaseFile):
		return nil, errCopyLost
	}
	return nil, errCopyClosed
}

func (v server) Step(ctx context.Context, request *storev1.StepRequest) (*storev1.StepResponse, error) {
	invited := v.s.isInvited(request.Group, request.To) // It ends only when the copy is there.
	r, err := v.s.replica(request.Group, request.To)
	if err != nil && invited {
		answers, err := v.s.answerEmpty(request)
		return &storev1.StepResponse{Messages: answers}, err
	} else if err != nil {
		return nil, err
	}
	applied := r.describe().Header.Applied
	files := slices.DeleteFunc(request.Files, func(f *storev1.File) bool { return f.Index <= applied })
	if err := r.gather(ctx, request.From.GetNode(), files); err != nil {
		return nil, status.Errorf(codes.Unavailable, "cannot fetch a file: %v", err)
	}
	answer, replies := new(storev1.StepResponse), make(chan [][]byte, 1)
	r.do(func() {
		if r.receive(request, replies); len(request.Messages) == 0 {
			answer.Needed = r.leading == nil || r.leading.needsAll(time.Now())
		}
	})
	select {
	case answer.Messages = <-replies:
		answer.Standing = v.s.standing()
		return answer, nil
	case <-r.life.Done():
		return nil, errCopyClosed
	}
}

func (v server) Invite(_ context.Context, request *storev1.InviteRequest) (*storev1.InviteResponse, error) {
	v.s.checkRoom()
	s, own := v.s, v.s.standing()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !isID(request.Group):
		return nil, status.Error(codes.InvalidArgument, "the group is not an ID")
	case own.Leaving || own.Drained || !s.started:
		return nil, status.Error(codes.Unavailable, "the node takes no copies now")
	case len(s.groups) >= maxGroups:
		return nil, status.Error(codes.ResourceExhausted, errTooMany.Error())
	}
	if len(s.invited) >= maxGroups {
		clear(s.invited) // Their leaders will ask again.
	}
	s.invited[request.Group] = newCopyID()
	return &storev1.InviteResponse{Id: s.invited[request.Group]}, nil
}

func (v server) Install(ctx context.Context, request *storev1.InstallRequest) (*storev1.InstallResponse, error) {
	s := v.s
	if !s.isInvited(request.Group, request.To) {
		if _, err := s.replica(request.Group, request.To); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	g := s.groups[request.Group]
	if g == nil {
		g = s.newGroup(request.Group)
		g.inquiry = time.Now().Add(partTimeout)
		s.groups[request.Group] = g
		s.changed.Raise()
	}
	s.mu.Unlock()
	return new(storev1.InstallResponse), g.receive(ctx, request)
}

func (v server) ReadFile(request *storev1.ReadFileRequest, stream storev1.StoreService_ReadFileServer) error {
	g, file := v.s.group(request.Group), request.File
	if g == nil || !isID(file.GetName()) {
		return errCopyClosed
	}
	_, err := g.folder.read(file, 0, chunks{stream})
	if unreadable(err) && !g.removed.Load() && (!errors.Is(err, fs.ErrNotExist) || g.describe().Header.Applied >= file.Index) {
		return status.Error(codes.DataLoss, err.Error())
	}
	return err
}

func (v server) Describe(_ context.Context, request *storev1.DescribeRequest) (*storev1.DescribeResponse, error) {
	answer := new(storev1.DescribeResponse)
	for _, g := range v.s.all() {
		if request.Group == "" || request.Group == g.folder.group {
			if c := g.describe(); c.Header.Self != 0 || g.exists(databaseFile) {
				answer.Copies = append(answer.Copies, c)
			}
		}
	}
	v.s.mu.Lock()
	defer v.s.mu.Unlock()
	for _, e := range v.s.ended {
		if request.Group == "" || request.Group == e.Group {
			answer.Ended = append(answer.Ended, &storev1.Ended{Group: e.Group, UpTo: e.UpTo})
		}
	}
	return answer, nil
}

func (v server) Recover(_ context.Context, request *storev1.RecoverRequest) (*storev1.RecoverResponse, error) {
	g := v.s.group(request.Group)
	if g == nil {
		return nil, errCopyLost
	}
	return new(storev1.RecoverResponse), g.recover()
}
