package clusterkey

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/dunlin-faas/dunlin/internal/textfile"
)

const maxFileSize = 4096

// Load reads the key in the file at path. The error for a missing file wraps
// fs.ErrNotExist.
func Load(path string) (Key, error) {
	text, err := textfile.Read(path, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return Key{}, fmt.Errorf(`cluster key: %w; copy the file from another node, or make one with "dunlin keygen"`, err)
	} else if err != nil {
		return Key{}, fmt.Errorf("cluster key: %w", err)
	}
	key, err := Parse(text)
	if err != nil {
		return Key{}, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// DefaultPath returns where this user's default key is kept.
func DefaultPath() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("no place for a default cluster key (%w); name a file with --cluster-key-file", err)
	}
	return filepath.Join(dir, "dunlin", "cluster.key"), nil
}

// ReadDefault returns this user's default key if there is one, and otherwise
// an error that wraps fs.ErrNotExist. It is for clients, to which a new key
// would be of no use.
func ReadDefault() (Key, error) {
	path, err := DefaultPath()
	if err != nil {
		return Key{}, err
	}
	return Load(path)
}

// LoadDefault returns this user's default key, creating it on first use. Nodes
// that start at the same moment all get the same key.
func LoadDefault() (Key, error) {
	path, err := DefaultPath()
	if err != nil {
		return Key{}, err
	}
	if key, err := Load(path); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if err := createOnce(path); err != nil {
		return Key{}, fmt.Errorf("cannot create the default cluster key (%w); name a file with --cluster-key-file", err)
	}
	return Load(path)
}

func createOnce(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return renameio.WriteFile(path, []byte(Generate().Encode()+"\n"), 0o600, renameio.WithTempDir(filepath.Dir(path)))
}
