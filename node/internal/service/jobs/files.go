package jobs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

// fileLabel binds a file to its job and its name.
func fileLabel(path string) string {
	return label(filepath.Base(filepath.Dir(path)), []byte(filepath.Base(path)))
}

// draft is a file being written, within the store's limit. Keep it or drop it.
type draft struct {
	store     *store
	file      *os.File
	encryptor io.WriteCloser
	// size is that of its content, and stored that of the file.
	size, stored int64
	// err is the first failure to write, as opposed to one to get the data.
	err error
}

func (s *store) create(path string) (d *draft, err error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), s.discard(path)); err != nil {
		return nil, err
	}
	d = &draft{store: s}
	if d.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return nil, err
	}
	if d.encryptor, err = s.cipher.NewWriter(fileLabel(path), (*draftFile)(d)); err != nil {
		d.drop()
		return nil, err
	}
	return d, nil
}

func (d *draft) Write(p []byte) (n int, err error) {
	n, err = d.encryptor.Write(p)
	if d.size += int64(n); d.err == nil {
		d.err = err
	}
	return n, err
}

// draftFile takes what is encrypted.
type draftFile draft

func (d *draftFile) Write(p []byte) (n int, err error) {
	if s := d.store; s.used.Add(int64(len(p))) > s.limit {
		err = fmt.Errorf("%w at %s; remove jobs with `dunlin job remove`, or raise job_store", errStoreFull, bytesText(s.limit))
	} else {
		n, err = d.file.Write(p)
	}
	d.store.used.Add(int64(n - len(p)))
	d.stored += int64(n)
	return n, err
}

// keep returns once the file would survive a power cut.
func (d *draft) keep() error {
	return errors.Join(d.encryptor.Close(), d.file.Sync(), d.file.Close(), datadir.SyncFolder(filepath.Dir(d.file.Name())))
}

// drop may follow keep.
func (d *draft) drop() {
	d.file.Close()
	_ = d.store.discard(d.file.Name()) // The next start tries again.
}

// open returns a stretch of a kept file.
func (s *store) open(path string, offset, size int64) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	content, err := s.cipher.NewReader(fileLabel(path), file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(content, offset, size), file}, nil
}

// encryptFiles replaces the files of format 1. Each stays until its successor is
// whole, so after a crash it is done again.
func (s *store) encryptFiles() error {
	names, err := fs.Glob(os.DirFS(s.dir), "*/*")
	for _, name := range names {
		if err == nil && !strings.HasSuffix(name, encrypted) {
			err = s.encryptFile(filepath.Join(s.dir, name))
		}
	}
	return err
}

func (s *store) encryptFile(path string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return err
	}
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(path+encrypted, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer to.Close()
	encryptor, err := s.cipher.NewWriter(fileLabel(to.Name()), to)
	if err != nil {
		return err
	}
	if _, err := io.Copy(struct{ io.Writer }{encryptor}, from); err != nil {
		return err
	}
	if err := errors.Join(encryptor.Close(), to.Sync(), datadir.SyncFolder(filepath.Dir(path))); err != nil {
		return err
	}
	return os.Remove(path)
}

// adoptUnlocked takes up the jobs whose cluster key has come.
func (s *Service) adoptUnlocked() {
	jobs := s.store.unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range jobs {
		if s.adopt(j); j.Outcome == "" {
			s.finishIfComplete(j)
		}
	}
}
