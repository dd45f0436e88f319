package blobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/proto/cataloguev1"
	"github.com/dunlin-faas/dunlin/internal/storage/archive"
)

const (
	chunkSize = 64 << 10
	// maxSilence is how long a source may send nothing before the next is tried.
	maxSilence = 5 * time.Second
	// maxCauses keeps an error readable in a cluster of hundreds.
	maxCauses = 3
)

// Upload stores a client's archive, if it has that hash and can be unpacked.
func (s *Store) Upload(hash string, r io.Reader) error {
	had := s.Has(hash)
	if err := s.Put(hash, r); err != nil {
		return err
	}
	_, err := s.Unpacked(hash)
	if err != nil && !had {
		// Kept, it would pass for uploaded, and a deploy could name it.
		err = errors.Join(err, s.Remove(hash))
	}
	return err
}

// Source is a peer that may have an archive.
type Source struct {
	// ID is what errors call the peer.
	ID   string
	Conn grpc.ClientConnInterface
}

// Ensure returns once the archive is stored. If need be it tries the sources in
// order, skipping any that lacks the archive, fails, falls silent or sends other
// content. Calls for one hash take turns, so it is fetched once.
func (s *Store) Ensure(ctx context.Context, hash string, sources []Source) error {
	if err := archive.CheckHash(hash); err != nil || s.Has(hash) {
		return err
	}
	release, err := s.claim(ctx, hash)
	if err != nil {
		return err
	}
	defer release()
	if s.Has(hash) {
		return nil
	}
	var causes []string
	for _, source := range sources {
		err := s.fetch(ctx, hash, source)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case status.Code(err) != codes.NotFound && len(causes) < maxCauses:
			causes = append(causes, fmt.Sprintf("from %s: %v", source.ID, err))
		}
	}
	if len(causes) == 0 {
		return fmt.Errorf("%w: no peer has %.12s; start a node that has it, or deploy again", errNotFound, hash)
	}
	return fmt.Errorf("cannot fetch the archive %.12s %s", hash, strings.Join(causes, "; "))
}

func (s *Store) fetch(ctx context.Context, hash string, source Source) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(s.maxSilence, func() { cancel(fmt.Errorf("the peer was silent for %s", s.maxSilence)) })
	defer silence.Stop()
	stream, err := cataloguev1.NewFileServiceClient(source.Conn).Fetch(ctx, &cataloguev1.FetchRequest{Hash: hash})
	if err == nil {
		err = s.Put(hash, &download{stream: stream, silence: silence, maxSilence: s.maxSilence})
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// Has asks the peer whether it has the archive.
func (peer Source) Has(ctx context.Context, hash string) (bool, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := cataloguev1.NewFileServiceClient(peer.Conn).Fetch(ctx, &cataloguev1.FetchRequest{Hash: hash})
	if err == nil {
		_, err = stream.Recv()
	}
	switch {
	case err == nil, errors.Is(err, io.EOF):
		return true, nil
	case status.Code(err) == codes.NotFound:
		return false, nil
	}
	return false, err
}

type download struct {
	stream     cataloguev1.FileService_FetchClient
	silence    *time.Timer
	maxSilence time.Duration
	rest       []byte
}

func (d *download) Read(p []byte) (int, error) {
	// The timer runs only in here, so that a slow disk is not blamed on the peer.
	d.silence.Reset(d.maxSilence)
	defer d.silence.Stop()
	for len(d.rest) == 0 {
		message, err := d.stream.Recv()
		if err != nil {
			return 0, err
		}
		d.rest = message.GetData()
	}
	n := copy(p, d.rest)
	d.rest = d.rest[n:]
	return n, nil
}

// Register serves the archives. The server must admit only peers.
func (s *Store) Register(registrar grpc.ServiceRegistrar) {
	cataloguev1.RegisterFileServiceServer(registrar, server{store: s})
}

type server struct {
	cataloguev1.UnimplementedFileServiceServer
	store *Store
}

func (s server) Fetch(request *cataloguev1.FetchRequest, stream cataloguev1.FileService_FetchServer) error {
	if err := archive.CheckHash(request.GetHash()); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	file, err := s.store.Open(request.GetHash())
	if errors.Is(err, errNotFound) {
		return status.Error(codes.NotFound, err.Error())
	} else if err != nil {
		return status.Error(codes.Internal, err.Error())
	}
	defer file.Close()
	for {
		chunk := make([]byte, chunkSize) // gRPC may keep a message after sending it
		n, err := file.Read(chunk)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return status.Error(codes.Internal, err.Error())
		}
		if err := stream.Send(&cataloguev1.FetchResponse{Data: chunk[:n]}); err != nil {
			return err
		}
	}
}
