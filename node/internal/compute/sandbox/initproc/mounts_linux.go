package initproc

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// staging is where the file system in memory is mounted, until its folders have their places.
	staging = "/proc"
	// bytesPerFile bounds the number of files, since empty ones take none of the space.
	bytesPerFile = 4 << 10
)

// mountAll copies the machine's mounts as they are now, and turns them into the sandbox's.
// That is for this thread alone, and so for all that it starts.
func mountAll(plan Plan) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("making namespaces: %w", err)
	}
	defer unix.Umask(unix.Umask(0))
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detaching from the machine's mounts: %w", err)
	}
	options := fmt.Sprintf("size=%d,nr_inodes=%d", plan.Space, plan.Space/bytesPerFile+1024)
	if err := unix.Mount("dunlin", staging, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mounting a tmpfs: %w", err)
	}
	// Everything is taken hold of first, since one mount may cover what another shows.
	trees := make([]int, len(plan.Mounts))
	for i, m := range plan.Mounts {
		var err error
		if trees[i], err = take(m, path.Join(staging, strconv.Itoa(i)), plan); err != nil {
			return fmt.Errorf("preparing %s: %w", m.Path, err)
		}
	}
	// Permissions keep another user from changing the machine, but not the node's own.
	if plan.UID == os.Geteuid() {
		if err := makeReadOnly(unix.AT_FDCWD, "/"); err != nil {
			return fmt.Errorf("making the machine's files read-only: %w", err)
		}
	}
	for i, m := range plan.Mounts {
		if trees[i] < 0 {
			continue
		}
		if err := errors.Join(place(trees[i], m), unix.Close(trees[i])); err != nil {
			return fmt.Errorf("mounting %s: %w", m.Path, err)
		}
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NOEXEC)
	// The machine's terminals may be this user's, and could be read.
	if err := unix.Mount("devpts", "/dev/pts", "devpts", flags, "newinstance,ptmxmode=0666"); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("mounting /dev/pts: %w", err)
	}
	if plan.UID == 0 {
		flags |= unix.MS_RDONLY // Root needs no capability to change the kernel's settings.
	}
	if err := unix.Mount("proc", "/proc", "proc", flags|unix.MS_NODEV, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	return nil
}

func makeReadOnly(dir int, name string) error {
	return unix.MountSetattr(dir, name, unix.AT_RECURSIVE|unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}

// take returns a mount that is attached nowhere, or -1 if there is nothing to cover.
// spare is a free name in the file system in memory.
func take(m Mount, spare string, plan Plan) (tree int, err error) {
	source := m.Path
	if m.Access == Empty || m.Access == Temp {
		info, err := os.Stat(m.Path)
		switch source = spare; {
		case err != nil:
			return -1, nil //nolint:nilerr // What this process cannot reach, the function cannot.
		case !info.IsDir():
			err = unix.Mknod(spare, unix.S_IFREG, 0)
		case m.Access == Temp:
			err = unix.Mkdir(spare, 0o777|unix.S_ISVTX)
		default:
			err = errors.Join(unix.Mkdir(spare, 0o755), unix.Chown(spare, plan.UID, plan.GID))
		}
		if err != nil {
			return -1, err
		}
	}
	tree, err = unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err == nil && m.Access == ReadOnly {
		err = makeReadOnly(tree, "")
	}
	return tree, err
}

// place attaches a mount. Inside an empty folder, it first makes the way there.
func place(tree int, m Mount) error {
	if _, err := os.Stat(m.Path); errors.Is(err, os.ErrNotExist) {
		var stat unix.Stat_t
		if err = errors.Join(unix.Fstat(tree, &stat), os.MkdirAll(path.Dir(m.Path), 0o755)); err != nil {
			return err
		}
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			err = unix.Mkdir(m.Path, 0o755)
		} else {
			err = unix.Mknod(m.Path, unix.S_IFREG, 0)
		}
		if err != nil {
			return err
		}
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, m.Path, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
}
