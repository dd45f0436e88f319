package archive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
)

// Unpack writes an archive's files, of up to maxBytes in all, into an empty
// folder. Every user can read the result and no other can change it, whatever
// the umask. After an error, the caller removes the folder.
func Unpack(r io.Reader, folder string, maxBytes int64) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	u := unpacker{root: root, budget: budget{maxBytes: maxBytes}, folders: map[string]bool{".": true}}
	entries := tar.NewReader(r)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return root.Chmod(".", folderMode)
		} else if err != nil {
			return fmt.Errorf("not a whole, uncompressed tar archive: %w", err)
		}
		if err := u.add(header, entries); errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("unpack %.200q: the name is used twice, or lies under a file or link", header.Name)
		} else if err != nil {
			return fmt.Errorf("unpack %.200q: %w", header.Name, err)
		}
	}
}

type unpacker struct {
	root   *os.Root
	budget budget
	// folders are those made here. Nothing goes anywhere else and nothing is
	// replaced, so no path passes through a link, which checkLink relies on.
	folders map[string]bool
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	if err := u.budget.add(header.Size); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeXGlobalHeader { // a comment, as from git archive
		return nil
	}
	name := strings.TrimPrefix(strings.TrimSuffix(header.Name, "/"), "./")
	if err := checkName(name); err != nil {
		return err
	}
	if err := u.makeParents(name); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return u.makeFolder(name)
	case tar.TypeReg:
		return u.makeFile(name, fileMode(header.FileInfo().Mode()), content)
	case tar.TypeSymlink:
		if err := checkLink(name, header.Linkname); err != nil {
			return err
		}
		return u.root.Symlink(header.Linkname, name)
	default:
		return errors.New("an archive may hold only folders, plain files and symbolic links")
	}
}

func (u *unpacker) makeParents(name string) error {
	parent := path.Dir(name)
	if u.folders[parent] {
		return nil
	}
	if err := u.budget.add(0); err != nil {
		return err
	}
	if err := u.makeParents(parent); err != nil {
		return err
	}
	return u.makeFolder(parent)
}

func (u *unpacker) makeFolder(name string) error {
	if u.folders[name] {
		return nil
	}
	if err := u.root.Mkdir(name, folderMode); err != nil {
		return err
	}
	u.folders[name] = true
	return u.root.Chmod(name, folderMode)
}

func (u *unpacker) makeFile(name string, mode fs.FileMode, content io.Reader) error {
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Close())
}
