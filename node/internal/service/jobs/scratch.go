package jobs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
	"github.com/dunlin-faas/dunlin/node/internal/compute/sandbox"
)

// scratch gives each task a private folder on disk. /tmp would not do: it is
// often memory, which is what a task spills to save.
type scratch struct {
	user, inside string
	isolated     bool

	mu     sync.Mutex
	root   string // empty until the first task
	disarm func()
}

func newScratch(cfg config.Node) *scratch {
	s := &scratch{user: cfg.FunctionUser, isolated: cfg.Isolation != config.Off, inside: filepath.Join(cfg.DataDir, "scratch")}
	_ = removeTree(s.inside) // What a power cut left does no harm but take room.
	return s
}

// open chooses the data directory if tasks can reach it. Locked.
func (s *scratch) open() (err error) {
	parent := s.inside
	if err := errors.Join(os.MkdirAll(parent, 0o711), os.Chmod(parent, 0o711)); err != nil {
		return err
	}
	if sandboxed := s.isolated && sandbox.Probe().Means != ""; !sandboxed && !process.CanWorkIn(parent, s.user) {
		parent = "/var/tmp"
	}
	root, err := os.MkdirTemp(parent, "dunlin-scratch-")
	if err != nil {
		return err
	}
	if err = os.Chmod(root, 0o711); err == nil {
		s.disarm, err = process.ClearAtDeath(nil, []string{root})
	}
	if err != nil {
		return errors.Join(err, os.Remove(root))
	}
	s.root = root
	return nil
}

// make returns a new folder, which the caller must remove.
func (s *scratch) make() (string, error) {
	uid, gid, err := process.Owner(s.user)
	if err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A cleaner of temporary folders may have been by.
	if _, err := os.Lstat(s.root); err != nil {
		s.forget()
		if err := s.open(); err != nil {
			return "", err
		}
	}
	dir, err := os.MkdirTemp(s.root, "")
	if err != nil {
		return "", err
	}
	return dir, os.Chown(dir, uid, gid)
}

// forget gives up the root. Locked.
func (s *scratch) forget() {
	if s.root != "" {
		_ = removeTree(s.root) // Each task has reported what it could not remove.
		s.disarm()
		s.root = ""
	}
}

func (s *scratch) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget()
}

// removeTree is os.RemoveAll, also for folders that a task has made read-only.
func removeTree(dir string) error {
	// Root needs no help, and must not change modes where another user can put links.
	if err := os.RemoveAll(dir); err == nil || os.Geteuid() == 0 {
		return err
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // The second removal reports it.
		}
		return nil
	})
	return os.RemoveAll(dir)
}
