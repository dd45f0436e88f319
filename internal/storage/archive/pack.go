package archive

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"
)

// Pack writes an archive of the folder's contents, or of the single file under
// its own name, and returns its hash. The path itself may be a link to either.
func Pack(w io.Writer, path string) (hash string, err error) {
	return PackExcept(w, path, func(string, bool) (bool, error) { return false, nil })
}

// PackExcept is Pack less what skip picks from a folder. skip is given each name as the
// archive would have it, and a folder before its contents.
func PackExcept(w io.Writer, path string, skip func(name string, isDir bool) (bool, error)) (hash string, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	buffer := bufio.NewWriterSize(io.MultiWriter(w, sum), 64<<10)
	// The limit on size is the receiving node's to set.
	p := packer{tar: tar.NewWriter(buffer), budget: budget{maxBytes: math.MaxInt64}}
	if info.IsDir() {
		err = p.addContents(path, skip)
	} else {
		err = p.add(path, filepath.Base(path), info)
	}
	if err != nil {
		return "", err
	}
	if err := p.tar.Close(); err != nil {
		return "", err
	}
	if err := buffer.Flush(); err != nil {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

type packer struct {
	tar    *tar.Writer
	budget budget
}

func (p *packer) addContents(folder string, skip func(string, bool) (bool, error)) error {
	folder, err := filepath.EvalSymlinks(folder)
	if err != nil {
		return err
	}
	// WalkDir goes in lexical order and follows no link.
	return filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == folder {
			return err
		}
		name, err := filepath.Rel(folder, path)
		if err != nil {
			return err
		}
		name = filepath.ToSlash(name)
		if skipped, err := skip(name, entry.IsDir()); skipped && entry.IsDir() {
			return fs.SkipDir
		} else if skipped || err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return p.add(path, name, info)
	})
}

func (p *packer) add(path, name string, info fs.FileInfo) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("pack %.300q: %w", path, err)
		}
	}()
	if err := checkName(name); err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: folderMode, ModTime: time.Unix(0, 0), Format: tar.FormatPAX}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case info.Mode().IsRegular():
		header.Typeflag, header.Size, header.Mode = tar.TypeReg, info.Size(), int64(fileMode(info.Mode()))
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
		if err := checkLink(name, header.Linkname); err != nil {
			return err
		}
	default:
		return errors.New("a socket, pipe or device cannot be shipped; move it out of the folder")
	}
	if err := p.budget.add(header.Size); err != nil {
		return err
	}
	if err := p.tar.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	return p.copy(path, header.Size)
}

func (p *packer) copy(path string, size int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	n, err := io.Copy(p.tar, file)
	if errors.Is(err, tar.ErrWriteTooLong) || err == nil && n != size {
		return errors.New("the file changed while it was read; try again once the build has finished")
	}
	return err
}
