package blobs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/dunlin-faas/dunlin/internal/storage/archive"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func configIn(dir string) Config {
	return Config{Dir: dir + "/files", UnpackDir: dir + "/run/files", MaxBytes: 6 << 20}
}

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(configIn(dir))
	must.Succeed(t, err)
	return s
}

// put stores an archive of one file, called data.
func put(t *testing.T, s *Store, content string) string {
	t.Helper()
	path := t.TempDir() + "/data"
	must.Succeed(t, os.WriteFile(path, []byte(content), 0o600))
	var packed bytes.Buffer
	hash, err := archive.Pack(&packed, path)
	must.Succeed(t, err)
	must.Succeed(t, s.Put(hash, &packed))
	return hash
}

func expectEntries(t *testing.T, folder string, want int) {
	t.Helper()
	if entries, err := os.ReadDir(folder); err != nil || len(entries) != want {
		t.Errorf("%s holds %v (%v), want %d entries", folder, entries, err, want)
	}
}

// serve calls before at the start of each fetch.
func serve(t *testing.T, s *Store, before func(context.Context)) Source {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	server := grpc.NewServer(grpc.StreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if before != nil {
			before(stream.Context())
		}
		return handle(srv, stream)
	}))
	s.Register(server)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must.Succeed(t, err)
	t.Cleanup(func() { conn.Close(); server.Stop() })
	return Source{"peer", conn}
}

func TestPutKeepsNothingThatItRefuses(t *testing.T) {
	s, hash := open(t, t.TempDir()), strings.Repeat("0", 64)
	if err := s.Put(hash, strings.NewReader("other")); !errors.Is(err, errMismatch) {
		t.Errorf("other content: %v", err)
	}
	if err := s.Put(hash, bytes.NewReader(make([]byte, s.maxBytes+1))); !errors.Is(err, errTooLarge) {
		t.Errorf("too much content: %v", err)
	}
	if _, err := s.Open(hash); !errors.Is(err, errNotFound) {
		t.Errorf("open: %v", err)
	}
	if _, err := s.Open(".."); err == nil || s.Has("..") || s.Put("../x", strings.NewReader("")) == nil {
		t.Error("a path passed for a hash")
	}
	expectEntries(t, s.archives, 0)
}

func TestEnsureSkipsBadSourcesAndFetchesOnce(t *testing.T) {
	good, damaged, s := open(t, t.TempDir()), open(t, t.TempDir()), open(t, t.TempDir())
	content := strings.Repeat("x", 5<<20) // over gRPC's limit on a message
	hash := put(t, good, content)
	must.Succeed(t, os.WriteFile(filepath.Join(damaged.archives, hash), []byte("rot"), 0o600))
	var fetches atomic.Int32
	dead := serve(t, good, nil)
	must.Succeed(t, dead.Conn.(*grpc.ClientConn).Close())
	empty := serve(t, open(t, t.TempDir()), nil)
	wrong := serve(t, damaged, nil)
	right := serve(t, good, func(context.Context) { fetches.Add(1) })
	if err := s.Ensure(t.Context(), hash, []Source{empty}); !errors.Is(err, errNotFound) {
		t.Errorf("with no copy: %v", err)
	}
	if err := s.Ensure(t.Context(), hash, []Source{wrong}); !strings.Contains(fmt.Sprint(err), "does not match") {
		t.Errorf("with a damaged copy: %v", err)
	}
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			err := s.Ensure(t.Context(), hash, []Source{dead, empty, wrong, right})
			folder, unpackErr := s.Unpacked(hash)
			if got, _ := os.ReadFile(folder + "/data"); string(got) != content {
				t.Errorf("got %d bytes: %v, %v", len(got), err, unpackErr)
			}
		})
	}
	callers.Wait()
	if n := fetches.Load(); n != 1 {
		t.Errorf("fetched %d times", n)
	}
	expectEntries(t, s.archives, 1)
	expectEntries(t, s.unpacked, 1)
}

func TestEnsureGivesUpOnASilentSource(t *testing.T) {
	s := open(t, t.TempDir())
	s.maxSilence = 20 * time.Millisecond
	silent := serve(t, s, func(ctx context.Context) { <-ctx.Done() })
	if err := s.Ensure(t.Context(), strings.Repeat("0", 64), []Source{silent}); !strings.Contains(fmt.Sprint(err), "silent") {
		t.Errorf("got %v", err)
	}
}

func TestUnpackedLeavesNothingOfABadArchive(t *testing.T) {
	s := open(t, t.TempDir())
	hash := put(t, s, "content")
	path := filepath.Join(s.archives, hash)
	data, err := os.ReadFile(path)
	must.Succeed(t, err)
	must.Succeed(t, os.WriteFile(path, bytes.Replace(data, []byte("content"), []byte("CONTENT"), 1), 0o600))
	if _, err := s.Unpacked(hash); !errors.Is(err, errMismatch) || s.Has(hash) {
		t.Errorf("a damaged archive: %v", err)
	}
	hash = fmt.Sprintf("%x", sha256.Sum256([]byte("text")))
	must.Succeed(t, s.Put(hash, strings.NewReader("text")))
	if _, err := s.Unpacked(hash); !strings.Contains(fmt.Sprint(err), "tar archive") {
		t.Errorf("not an archive: %v", err)
	}
	expectEntries(t, s.unpacked, 0)
}

func TestCollectSparesWhatIsKeptOrRecent(t *testing.T) {
	s := open(t, t.TempDir())
	kept, asked, old := put(t, s, "kept"), put(t, s, "asked"), put(t, s, "old")
	for _, hash := range []string{kept, asked, old} {
		_, err := s.Unpacked(hash)
		must.Succeed(t, err)
		s.wanted[hash] = time.Now().Add(-2 * time.Hour)
	}
	s.Has(asked)
	removed, err := s.Collect(map[string]bool{kept: true}, time.Hour)
	if must.Succeed(t, err); removed != 1 || s.Has(old) {
		t.Errorf("removed %d", removed)
	}
	if removed, err = s.Collect(nil, time.Hour); removed != 0 {
		t.Errorf("an archive that was just kept had no grace (%v)", err)
	}
	expectEntries(t, s.archives, 2)
	expectEntries(t, s.unpacked, 2)
}

func TestOpenAfterARestart(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	hash := put(t, s, "content")
	_, err := s.Unpacked(hash)
	must.Succeed(t, err)
	must.Succeed(t, os.WriteFile(s.archives+"/"+partialPrefix+"1", nil, 0o600))
	must.Succeed(t, os.WriteFile(s.unpacked+"/unrelated", nil, 0o600))
	if s = open(t, dir); !s.Has(hash) {
		t.Error("the archive is gone")
	}
	expectEntries(t, s.archives, 1)
	expectEntries(t, s.unpacked, 1)
	must.Succeed(t, os.Chmod(s.unpacked, 0o777))
	if _, err := Open(configIn(dir)); !strings.Contains(fmt.Sprint(err), "others cannot write") {
		t.Errorf("a folder open to all: %v", err)
	}
	must.Succeed(t, os.Mkdir(dir+"/files/v2", 0o700))
	if _, err := Open(configIn(dir)); !strings.Contains(fmt.Sprint(err), "in format v2") {
		t.Errorf("a newer format: %v", err)
	}
}
