package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/dunlin-faas/dunlin/node/internal/compute/sandbox/initproc"
)

var (
	// temporary are the folders in which every user may write.
	temporary = []string{"/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "/run/lock"}
	// services are the sockets through which a user can have a command run elsewhere.
	services = []string{
		"/run/user", "/run/screen", "/run/docker.sock", "/run/docker", "/run/containerd", "/run/podman", "/run/libvirt",
		"/var/snap/lxd/common", "/var/lib/lxd", "/var/lib/incus",
	}
	// system are the folders that no program can do without. They are never hidden whole.
	system = []string{"/", "/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/proc", "/run", "/sbin", "/sys", "/usr", "/var", "/var/lib"}
	// besideBin is what a program in a bin folder needs from the folder above.
	besideBin = []string{"bin", "lib", "lib64", "libexec", "pyvenv.cfg", "versions"}
)

// View says which of the machine's files a sandbox has. It has the rest as they are,
// except for its user's home and the temporary folders, in whose place it has its own.
// A deeper path overrules one above it. Paths that do not exist are passed over.
type View struct {
	// Private are the node's files and folders. Only ReadOnly and Writable reach into them.
	Private []string
	// Hidden are others' folders.
	Hidden []string
	// Borrowed are programs, and folders of them, that it needs even if they are hidden.
	Borrowed []string
	// ReadOnly and Writable are its own folders. It finds them by the paths that Resolve gives.
	ReadOnly, Writable []string
}

// Installation lists a folder of programs, with what they usually need beside it, as
// in a virtual environment or under ~/.local.
func Installation(dir string) []string {
	paths := []string{dir}
	if base := filepath.Base(dir); (base == "bin" || base == "shims") && !isSystem(dir) {
		above := Resolve(filepath.Dir(dir))
		for _, name := range besideBin {
			// A link must not lead to what is no part of it.
			if path := filepath.Join(dir, "..", name); Within(Resolve(path), above) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// Within reports whether path is dir, or lies below it. Both are absolute and clean.
func Within(path, dir string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}

// Resolve returns the true path of a file, or "" if there is none.
func Resolve(path string) string {
	if _, err := os.Stat(path); err != nil { // Most are missing, and this takes one system call to tell.
		return ""
	}
	path, _ = filepath.Abs(path)
	path, _ = filepath.EvalSymlinks(path)
	return path
}

func isSystem(path string) bool { return slices.Contains(system, path) || Within(path, "/usr") }

func ownedBy(path string, uid int) bool {
	info, err := os.Stat(path)
	return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == uid
}

// HomeOf returns the value for $HOME in a sandbox, given the user's home on the machine.
// It keeps the path where it can, since programs installed there look for themselves by it.
func HomeOf(home string) string {
	if home = Resolve(home); home == "" || isSystem(home) || Within(home, "/dev") {
		return "/tmp"
	}
	return home
}

// mounts returns the mounts that make the view, outermost first.
func (v View) mounts(uid int, home string) []initproc.Mount {
	access := map[string]initproc.Access{}
	// Of two for the same path, the later wins.
	set := func(a initproc.Access, paths []string) {
		for _, path := range paths {
			if path = Resolve(path); path != "" && !slices.Contains(system, path) {
				access[path] = a
			}
		}
	}
	hidden, private := slices.Concat(v.Hidden, []string{HomeOf(home)}), []string(nil)
	for _, path := range slices.Concat(v.Private, services) {
		if path = Resolve(path); path == "" {
			continue
		}
		private = append(private, path)
		// A file that is replaced comes out from under its cover, and other nodes may have theirs beside it.
		if dir := filepath.Dir(path); uid != 0 && ownedBy(dir, uid) {
			hidden = append(hidden, dir)
		}
	}
	set(initproc.Empty, slices.DeleteFunc(hidden, func(dir string) bool { return isSystem(Resolve(dir)) }))
	set(initproc.Temp, temporary)
	set(initproc.ReadOnly, v.ReadOnly)
	set(initproc.Writable, v.Writable)
	set(initproc.Empty, private)

	covered := func(path string) bool {
		for ; access[path] == 0 && path != "/"; path = filepath.Dir(path) {
			continue
		}
		return access[path] == initproc.Empty || access[path] == initproc.Temp
	}
	show := func(a initproc.Access, path string) {
		if path, _ = filepath.Abs(path); access[path] == 0 && covered(path) {
			access[path] = a
		}
	}
	for _, named := range slices.Compact(slices.Sorted(slices.Values(v.Borrowed))) {
		path := Resolve(named)
		if path == "" || slices.ContainsFunc(private, func(p string) bool { return Within(path, p) || Within(named, p) }) {
			continue
		}
		// It may be named through a link that is covered. Under that name a folder would
		// come without the covers inside it.
		holdsCover := false
		for other := range access {
			holdsCover = holdsCover || Within(other, path) && covered(other)
		}
		if show(initproc.ReadOnly, path); !holdsCover {
			show(initproc.ReadOnly, named)
		}
	}

	var mounts []initproc.Mount
	for path, a := range access {
		if a != initproc.Empty || !covered(filepath.Dir(path)) || path == HomeOf(home) {
			mounts = append(mounts, initproc.Mount{Path: path, Access: a})
		}
	}
	slices.SortFunc(mounts, func(a, b initproc.Mount) int { return cmp.Compare(a.Path, b.Path) })
	return mounts
}
