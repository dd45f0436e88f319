package datadir

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/dustin/go-humanize"
)

const (
	// restoringFile keeps a node from starting on half of a backup.
	restoringFile  = "restoring"
	maxBackupFiles = 4 << 20
	maxManifest    = 4 << 10
	maxPadding     = 1 << 20
)

// CheckBackup reads a backup to its end, and returns its manifest if it is whole.
func CheckBackup(r io.Reader) (Manifest, error) {
	return unpack(r, func(_ string, _ int64, content io.Reader) error {
		_, err := io.Copy(io.Discard, content)
		return err
	})
}

// backupReader marks the errors that are the archive's fault.
type backupReader struct{ io.Reader }

func (b backupReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damagedBackup(err)
	}
	return n, err
}

func damagedBackup(cause error) error {
	return fmt.Errorf("the backup is %w or cut short: %w", ErrDamaged, cause)
}

func readManifest(archive *tar.Reader) (m Manifest, err error) {
	header, err := archive.Next()
	if err != nil || header.Name != manifestFile || json.NewDecoder(io.LimitReader(archive, maxManifest)).Decode(&m) != nil || m.Version < 1 {
		return m, errNoBackup
	}
	if m.Version > backupVersion {
		return m, fmt.Errorf("the backup was %w (format %d, and this release reads up to %d); upgrade", ErrNewerVersion, m.Version, backupVersion)
	}
	if !idForm.MatchString(m.NodeID) {
		return m, damagedBackup(errors.New("it names no node"))
	}
	return m, nil
}

var errNoBackup = errors.New(`this is not an archive from "dunlin backup"`)

func unpack(r io.Reader, take func(name string, size int64, content io.Reader) error) (m Manifest, err error) {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return m, fmt.Errorf("%w (%w)", errNoBackup, err)
	}
	archive := tar.NewReader(unzipped)
	if m, err = readManifest(archive); err != nil {
		return m, err
	}
	identified := false
	for files := 0; ; files++ {
		header, err := archive.Next()
		switch {
		case err == io.EOF && !identified:
			return m, damagedBackup(errors.New("it has no " + identityFile))
		case err == io.EOF: // gzip's checksum comes after the archive's end.
			if n, err := io.Copy(io.Discard, io.LimitReader(backupReader{unzipped}, maxPadding)); n < maxPadding {
				return m, err
			}
			return m, damagedBackup(errors.New("there is more after its end"))
		case err != nil:
			return m, damagedBackup(err)
		case files == maxBackupFiles:
			return m, fmt.Errorf("the backup has over %d files", maxBackupFiles)
		case header.Typeflag != tar.TypeReg || !kept(header.Name):
			return m, fmt.Errorf("the backup holds %.200q, which is not a plain file of a data directory", header.Name)
		}
		if err := take(header.Name, header.Size, backupReader{archive}); err != nil {
			return m, err
		}
		identified = identified || header.Name == identityFile
	}
}

// Restore unpacks a backup into a directory that is new or empty, and leaves it
// empty if that fails. The files get the directory's owner.
func Restore(r io.Reader, path string) (m Manifest, err error) {
	// The lock is a file, which must not be left among someone else's.
	if _, err := os.Lstat(filepath.Join(path, lockFile)); err != nil {
		if err := checkEmpty(path); err != nil {
			return m, err
		}
	}
	d, err := lock(path)
	if errors.Is(err, ErrLocked) {
		return m, fmt.Errorf("%s is %w; stop that node and move the directory away, or restore to another", path, ErrLocked)
	} else if err != nil {
		return m, err
	}
	defer d.Close()
	if err := checkEmpty(path); err != nil {
		return m, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return m, err
	}
	defer root.Close()
	if err = errors.Join(root.WriteFile(restoringFile, nil, 0o600), SyncFolder(path)); err == nil {
		m, err = unpack(r, func(name string, size int64, content io.Reader) error { return extract(root, name, size, content) })
	}
	copies, _ := fs.Glob(root.FS(), StoreFolder+"/*/*.db") // The pattern is valid.
	for _, name := range copies {
		err = errors.Join(err, root.WriteFile(filepath.Join(filepath.Dir(name), StaleMark), nil, 0o600))
	}
	if err == nil {
		err = settle(path)
	}
	if err != nil {
		names, listErr := contents(path)
		for _, name := range names {
			if name != restoringFile {
				listErr = errors.Join(listErr, root.RemoveAll(name))
			}
		}
		if listErr != nil {
			return m, errors.Join(err, listErr)
		}
	}
	return m, errors.Join(err, unlessMissing(root.Remove(restoringFile)), SyncFolder(path))
}

// contents leaves out the lock, and the folder that a fresh file system has.
func contents(path string) (names []string, err error) {
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if name := entry.Name(); name != lockFile && name != "lost+found" {
			names = append(names, name)
		}
	}
	return names, unlessMissing(err)
}

func checkEmpty(path string) error {
	names, err := contents(path)
	if len(names) > 0 {
		return fmt.Errorf("%s is not empty (it has %.80q); move it away, or restore to another --data-dir", path, names[0])
	}
	return err
}

func extract(root *os.Root, name string, size int64, content io.Reader) error {
	var disk syscall.Statfs_t
	if syscall.Statfs(root.Name(), &disk) == nil && disk.Blocks > 0 && uint64(size)/max(1, uint64(disk.Bsize)) > disk.Bavail {
		return fmt.Errorf("%s has no room for %.200q, which takes %s", root.Name(), name, humanize.IBytes(uint64(size)))
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, content); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// settle checks the databases, gives everything to the directory's owner, and makes
// it survive a power cut.
func settle(top string) error {
	var owner syscall.Stat_t
	if err := syscall.Stat(top, &owner); err != nil {
		return fmt.Errorf("%s: %w", top, err)
	}
	return filepath.WalkDir(top+"/", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case entry != nil && entry.Name() == "lost+found":
			return fs.SkipDir
		case err != nil:
			return err
		case entry.IsDir():
			err = SyncFolder(path)
		case isDatabase(path):
			err = CheckDatabase(path, "start with an empty directory")
		}
		if err == nil && os.Geteuid() == 0 {
			err = os.Lchown(path, int(owner.Uid), int(owner.Gid))
		}
		return err
	})
}
