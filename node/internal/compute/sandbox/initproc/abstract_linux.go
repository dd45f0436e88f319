package initproc

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Abstract Unix sockets belong to no file system, so mounts do not hide them. Landlock
// keeps a sandbox from others'. Without it, a sandbox's Unix sockets are made in a network
// namespace of its own, which has its own abstract names, and the same paths.

// elsewhere makes those sockets. The namespace costs a millisecond, so it waits for the first.
type elsewhere chan func(failure error)

func (e *elsewhere) open(kind, protocol int) (socket int, err error) {
	if *e == nil {
		*e = make(elsewhere)
		go func() {
			runtime.LockOSThread()
			failure := unix.Unshare(unix.CLONE_NEWNET)
			for work := range *e {
				work(failure)
			}
		}()
	}
	done := make(chan struct{})
	*e <- func(failure error) {
		if err = failure; err == nil {
			socket, err = unix.Socket(unix.AF_UNIX, kind, protocol)
		}
		close(done)
	}
	<-done
	return socket, err
}

// HasLandlock reports whether the kernel has Landlock with scopes, as since Linux 6.12.
func HasLandlock() bool {
	const withScopes = 6
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && version >= withScopes
}

func scopeSockets() error {
	attr := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET}
	rules, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(rules))
	if _, _, errno = unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, rules, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
