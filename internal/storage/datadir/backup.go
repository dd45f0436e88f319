package datadir

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A backup is a gzipped tar archive of plain files: a manifest, and then the data
// directory's files under their own names. gzip's checksum covers it all.
const (
	manifestFile, backupVersion = "dunlin-backup", 1
	// stageFolder holds what is being backed up, so that a slow client keeps no
	// database waiting.
	stageFolder = "backing-up"
)

const (
	// StoreFolder has a folder for each copy in the replicated store. Copies come and go,
	// so a running node's backup has only those that a [Store] adds.
	StoreFolder = "store"
	// StaleMark is a file in such a folder. It says that the copy may have gone back in time.
	StaleMark = "stale"
)

// ErrBusy means that another backup is being made.
var ErrBusy = errors.New("another backup of this node is under way")

// Manifest says whose backup an archive is.
type Manifest struct {
	Version int       `json:"version"`
	NodeID  string    `json:"node_id"`
	Created time.Time `json:"created"`
}

// EventsFolder has the node's events. Its files only grow, and one that is cut short can be read.
const EventsFolder = "events"

// kept reports whether a file, named with slashes from the top of the directory,
// belongs in a backup. That leaves out the lock, unpacked files, scratch space, the
// secrets and output of functions, unfinished writes, and a key file put here.
func kept(name string) bool {
	top, _, nested := strings.Cut(name, "/")
	switch {
	case !fs.ValidPath(name) || strings.Contains("/"+name, "/.") || strings.ContainsAny(name, "\\\x00"):
		return false
	case nested:
		return slices.Contains([]string{EventsFolder, "files", "jobs", StoreFolder}, top)
	}
	return strings.HasSuffix(name, ".json") || isDatabase(name)
}

func isDatabase(name string) bool { return strings.HasSuffix(name, ".db") }

// Store is the owner of an open database in the directory.
type Store interface {
	// Snapshot adds the database as of one moment, and any files that must match it.
	Snapshot(*Stage) error
}

// Stage is a copy of the directory in the making.
type Stage struct{ from, to string }

func (s *Stage) place(path string) (string, error) {
	name, err := filepath.Rel(s.from, path)
	if err != nil || !filepath.IsLocal(name) {
		return "", fmt.Errorf("%s is outside the data directory %s", path, s.from)
	}
	place := filepath.Join(s.to, name)
	return place, os.MkdirAll(filepath.Dir(place), 0o700)
}

// Copy adds the file at path, with the content that snapshot writes.
func (s *Stage) Copy(path string, snapshot io.WriterTo) error {
	place, err := s.place(path)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(place, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = snapshot.WriteTo(file)
	return errors.Join(err, file.Close())
}

// Link adds the files in and below the folder that the stage lacks. They must be
// files that are replaced or deleted, never changed.
func (s *Stage) Link(folder string) error {
	return walkKept(s.from, folder, func(name, path string) error {
		if folder == s.from && strings.HasPrefix(name, StoreFolder+"/") {
			return nil
		}
		place, err := s.place(path)
		if err != nil {
			return err
		}
		if _, err := os.Lstat(place); err == nil {
			return nil
		}
		if isDatabase(path) {
			return fmt.Errorf("%s is not a database that this node has open; move it away", path)
		}
		if os.Link(path, place) == nil {
			return nil
		}
		// Some file systems have no hard links.
		file, err := os.Open(path)
		if err != nil {
			return unlessMissing(err)
		}
		defer file.Close()
		return s.Copy(path, file)
	})
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// walkKept visits the files for a backup that are under folder, which is root or
// inside it. A folder at the top may be a link, as to a larger disk.
func walkKept(root, folder string, visit func(name, path string) error) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return unlessMissing(err)
	}
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		name, err := filepath.Rel(root, path)
		if err != nil {
			return err
		}
		kind := entry.Type()
		if info, err := os.Stat(path); err == nil && name == entry.Name() {
			kind = info.Mode().Type()
		}
		if name = filepath.ToSlash(name); kind.IsDir() && kept(name+"/file") {
			err = walkKept(root, path, visit)
		} else if kind.IsRegular() && kept(name) {
			err = visit(name, path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Backup writes a backup of a running node, whose stores must cover every database.
func (d *Dir) Backup(w io.Writer, stores ...Store) error {
	if !d.backingUp.TryLock() {
		return ErrBusy
	}
	defer d.backingUp.Unlock()
	stage := &Stage{from: d.path, to: filepath.Join(d.path, stageFolder)}
	if err := os.RemoveAll(stage.to); err != nil {
		return err
	}
	defer os.RemoveAll(stage.to)
	for _, store := range stores {
		if err := store.Snapshot(stage); err != nil {
			return fmt.Errorf("cannot copy a database for the backup: %w", err)
		}
	}
	// An app's files are stored before its record and outlast it, so they come second.
	if err := stage.Link(d.path); err != nil {
		return err
	}
	return pack(w, stage.to, d.nodeID)
}

// BackupStopped writes a backup of a directory that no node has open.
func BackupStopped(w io.Writer, path string) error {
	if _, err := os.Stat(filepath.Join(path, identityFile)); err != nil {
		return fmt.Errorf("%s is not a node's data directory: %w", path, err)
	}
	d, err := Open(path)
	if err != nil {
		return err
	}
	defer d.Close()
	err = walkKept(path, path, func(name, path string) error {
		if !isDatabase(name) {
			return nil
		}
		return CheckDatabase(path, "move it aside to back up the rest")
	})
	if err != nil {
		return err
	}
	return pack(w, path, d.nodeID)
}

func pack(w io.Writer, root, nodeID string) error {
	buffered := bufio.NewWriterSize(w, 64<<10)
	zipped, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // The level is valid.
	archive, now := tar.NewWriter(zipped), time.Now().UTC().Truncate(time.Second)
	add := func(name string, size int64, content io.Reader) error {
		err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o600, ModTime: now})
		if err == nil {
			_, err = io.CopyN(archive, content, size)
		}
		return err
	}
	manifest, err := json.Marshal(Manifest{Version: backupVersion, NodeID: nodeID, Created: now})
	if err == nil {
		err = add(manifestFile, int64(len(manifest)), strings.NewReader(string(manifest)))
	}
	if err != nil {
		return err
	}
	err = walkKept(root, root, func(name, path string) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		return add(name, info.Size(), file)
	})
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), zipped.Close(), buffered.Flush())
}
