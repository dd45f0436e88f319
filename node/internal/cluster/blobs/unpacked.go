package blobs

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/dunlin-faas/dunlin/internal/storage/archive"
)

// Unpacked returns the absolute path of a folder with a stored archive's files,
// unpacking them on first use. If the archive has been damaged on disk, it is
// dropped with an error; Ensure then fetches it again.
func (s *Store) Unpacked(hash string) (string, error) {
	if err := archive.CheckHash(hash); err != nil {
		return "", err
	}
	release, err := s.claim(context.Background(), hash)
	if err != nil {
		return "", err
	}
	defer release()
	file, err := s.Open(hash)
	if err != nil {
		return "", err
	}
	defer file.Close()
	// The root may be in a temporary folder, from which a cleaner can remove it.
	if err := makePublicFolder(s.unpacked); err != nil {
		return "", err
	}
	folder := filepath.Join(s.unpacked, hash)
	if _, err := os.Lstat(folder); err == nil {
		return folder, nil
	}
	if err := s.unpack(file, hash, folder); err != nil {
		return "", fmt.Errorf("archive %.12s: %w", hash, err)
	}
	return folder, nil
}

func (s *Store) unpack(file *os.File, hash, folder string) error {
	partial, err := os.MkdirTemp(s.unpacked, partialPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	sum := sha256.New()
	content := bufio.NewReaderSize(io.TeeReader(file, sum), chunkSize)
	unpackErr := archive.Unpack(content, partial, s.maxBytes)
	// Damage is the better explanation for an archive that does not unpack.
	if _, err := io.Copy(io.Discard, content); err != nil {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != hash {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.wanted, hash)
		return cmp.Or(os.Remove(file.Name()), fmt.Errorf("%w; the damaged copy was removed", errMismatch))
	}
	if unpackErr != nil {
		return unpackErr
	}
	return os.Rename(partial, folder)
}

// makePublicFolder makes a folder that all can read and only this user can
// change. Code is run from it, so one that somebody else prepared will not do.
func makePublicFolder(path string) error {
	if err := makeFolders(path); err != nil {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	owner, ok := info.Sys().(*syscall.Stat_t)
	if !ok || !info.IsDir() || int(owner.Uid) != os.Geteuid() || info.Mode()&0o002 != 0 {
		return fmt.Errorf("%s must be a folder of this user's that others cannot write to; remove it or choose another", path)
	}
	if info.Mode().Perm() == 0o755 {
		return nil
	}
	return os.Chmod(path, 0o755)
}

// makeFolders is os.MkdirAll, except that the umask has no say.
func makeFolders(path string) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolders(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Chmod(path, 0o755)
}
