// Package datadir owns a node's data directory: the lock that keeps a second
// node out, the node's ID, small versioned JSON files, and backups of the whole.
//
// A write is atomic, so a crash leaves the old content or the new. A file from
// a newer release is neither read nor overwritten, and a damaged one is kept.
package datadir

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/dunlin-faas/dunlin/internal/sys/textfile"
)

var (
	// ErrLocked means that another process has the directory open.
	ErrLocked = errors.New("in use by another node")
	// ErrNewerVersion means that a file has a format that this release predates.
	ErrNewerVersion = errors.New("written by a newer release of Dunlin")
	// ErrDamaged means that a file cannot be decoded. Write sets such a file aside.
	ErrDamaged = errors.New("damaged")
)

const (
	lockFile        = "lock"
	identityFile    = "identity.json"
	identityVersion = 1
	maxFileSize     = 64 << 20
)

var idForm = regexp.MustCompile(`^[0-9a-f]{16}$`)

// Dir is an open data directory. It is safe for concurrent use.
type Dir struct {
	// OnSetAside hears of each damaged file that is renamed. Set it, if at all,
	// before the directory is shared.
	OnSetAside func(keptAs string, cause error)

	path   string
	nodeID string

	mu   sync.Mutex // orders writes and Close
	lock *flock.Flock

	backingUp sync.Mutex // one backup at a time has the stage
}

// Open creates the directory if need be, and locks it until Close or the end
// of the process.
func Open(path string) (*Dir, error) {
	d, err := lock(path)
	if err != nil {
		return nil, err
	}
	if _, err := os.Lstat(filepath.Join(path, restoringFile)); err == nil {
		return nil, errors.Join(fmt.Errorf("a restore to %s was interrupted; empty the directory and restore again", path), d.Close())
	}
	if err := d.loadIdentity(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	_ = os.RemoveAll(filepath.Join(path, stageFolder)) // What a backup left at a crash only takes room.
	return d, nil
}

func lock(path string) (*Dir, error) {
	const unusable = "cannot use the data directory: %w; choose another with --data-dir"
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf(unusable, err)
	}
	d := &Dir{path: path, lock: flock.New(filepath.Join(path, lockFile))}
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, fmt.Errorf(unusable, err)
	} else if !locked {
		return nil, fmt.Errorf("the data directory %s is %w; give each node its own with --data-dir", path, ErrLocked)
	}
	return d, nil
}

// Close releases the lock. Later writes fail.
func (d *Dir) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lock.Close()
}

// Path returns the directory's path.
func (d *Dir) Path() string { return d.path }

// NodeID returns 16 hex digits, drawn when the directory was first opened.
func (d *Dir) NodeID() string { return d.nodeID }

func (d *Dir) loadIdentity() error {
	var identity struct {
		NodeID string `json:"node_id"`
	}
	stored, err := d.Read(identityFile, identityVersion, &identity)
	if err != nil {
		return err
	}
	if stored == 0 {
		var id [8]byte
		rand.Read(id[:])
		identity.NodeID = hex.EncodeToString(id[:])
		if err := d.Write(identityFile, identityVersion, identity); err != nil {
			return err
		}
	}
	if !idForm.MatchString(identity.NodeID) {
		return damaged(filepath.Join(d.path, identityFile), errors.New("node_id is not 16 hex digits"))
	}
	d.nodeID = identity.NodeID
	return nil
}

type envelope struct {
	Version int             `json:"version"`
	Data    json.RawMessage `json:"data"`
}

// Read decodes the named file, such as "peers.json", into value. Version is
// the newest format that the caller knows. Read returns the file's own
// version, or 0 with value untouched if there is no such file.
func (d *Dir) Read(name string, version int, value any) (stored int, err error) {
	path, err := d.file(name)
	if err != nil {
		return 0, err
	}
	content, err := readEnvelope(path, version)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	if err := json.Unmarshal(content.Data, value); err != nil {
		return 0, damaged(path, err)
	}
	return content.Version, nil
}

// Write replaces the named file with value, in format version (1 or more).
func (d *Dir) Write(name string, version int, value any) error {
	path, err := d.file(name)
	if err != nil {
		return err
	}
	if version < 1 {
		return fmt.Errorf("write %s: versions start at 1, not %d", path, version)
	}
	encoded, err := json.Marshal(struct {
		Version int `json:"version"`
		Data    any `json:"data"`
	}{version, value})
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if len(encoded) >= maxFileSize {
		return fmt.Errorf("write %s: %d bytes is over the limit of %d MiB", path, len(encoded), maxFileSize>>20)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.lock.Locked() {
		return fmt.Errorf("write %s: %w", path, fs.ErrClosed)
	}
	if _, err := readEnvelope(path, version); !errors.Is(err, fs.ErrNotExist) {
		if err = d.SetAside(name, err); err != nil {
			return err
		}
	}
	if err := renameio.WriteFile(path, append(encoded, '\n'), 0o600, renameio.WithTempDir(d.path)); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return SyncFolder(d.path)
}

// maxSetAside bounds the damaged copies of one file.
const maxSetAside = 100

// SetAside takes the error from reading the named file. If that is ErrDamaged, the
// file gets a free name that ends in .damaged, and the caller can go on without
// it. Any other error, such as a file from a newer release, is returned.
func (d *Dir) SetAside(name string, cause error) error {
	if !errors.Is(cause, ErrDamaged) {
		return cause
	}
	path := filepath.Join(d.path, name)
	keptAs := path + ".damaged"
	for copies := 1; copies <= maxSetAside; copies++ {
		if _, err := os.Lstat(keptAs); err == nil {
			keptAs = fmt.Sprintf("%s.%d.damaged", path, copies+1)
			continue
		}
		if err := os.Rename(path, keptAs); err != nil {
			return errors.Join(cause, err)
		}
		if d.OnSetAside != nil {
			d.OnSetAside(keptAs, cause)
		}
		return nil
	}
	return fmt.Errorf("%w; %d damaged copies are there already, so check the disk", cause, maxSetAside)
}

// SyncFolder makes a new or renamed file in the folder survive a power cut.
func SyncFolder(folder string) error {
	dir, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

func (d *Dir) file(name string) (string, error) {
	if !filepath.IsLocal(name) || name != filepath.Base(name) || name == "." || name == lockFile {
		return "", fmt.Errorf("%q is not a name for a file in the data directory", name)
	}
	return filepath.Join(d.path, name), nil
}

func readEnvelope(path string, version int) (envelope, error) {
	var content envelope
	data, err := textfile.Head(path, maxFileSize+1)
	if err != nil {
		return content, err
	}
	if len(data) > maxFileSize {
		return content, fmt.Errorf("%s is over the limit of %d MiB; move it away to start afresh", path, maxFileSize>>20)
	}
	switch err := json.Unmarshal(data, &content); {
	case err != nil:
		return content, damaged(path, err)
	case content.Version < 1:
		return content, damaged(path, errors.New("it has no version"))
	case content.Version > version:
		return content, fmt.Errorf("%s was %w (format %d, and this release reads up to %d); upgrade, or use another --data-dir",
			path, ErrNewerVersion, content.Version, version)
	}
	return content, nil
}

func damaged(path string, cause error) error {
	return fmt.Errorf("%s is %w (%w); restore it, or delete it to start afresh", path, ErrDamaged, cause)
}
