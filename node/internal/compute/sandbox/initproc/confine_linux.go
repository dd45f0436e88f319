package initproc

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// HasLandlock reports whether the kernel can keep a process from others' abstract Unix
// sockets, which belong to no file system.
func HasLandlock() bool {
	const withScopes = 6
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && version >= withScopes
}

// confine restricts this thread, and so all that it starts. It returns the file on
// which their calls to listen and connect arrive.
func confine(plan Plan) (notifications int, err error) {
	if limit := (unix.Rlimit{}); plan.Processes > 0 {
		if err = unix.Getrlimit(unix.RLIMIT_NPROC, &limit); err == nil {
			most := min(limit.Cur, uint64(plan.Processes))
			err = unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most})
		}
	}
	// The function must not trace this process, whose other threads could undo the mounts.
	err = errors.Join(err, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	if err != nil {
		return 0, fmt.Errorf("setting limits: %w", err)
	}
	if err := dropCapabilities(plan.UID != os.Geteuid()); err != nil {
		return 0, err
	}
	if HasLandlock() {
		if err := scopeSockets(); err != nil {
			return 0, fmt.Errorf("applying Landlock: %w", err)
		}
	}
	if notifications, err = filterSystemCalls(plan.Port != 0); err != nil {
		return 0, fmt.Errorf("applying a seccomp filter: %w", err)
	}
	return notifications, nil
}

// dropCapabilities keeps at most those for a change of user, which then ends them.
func dropCapabilities(changesUser bool) error {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("reading capabilities: %w", err)
	}
	if sets[0].Effective&(1<<unix.CAP_SYS_PTRACE) == 0 {
		return errors.New("guarding a port takes CAP_SYS_PTRACE")
	}
	if sets = [2]unix.CapUserData{}; changesUser {
		const kept = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
		sets[0] = unix.CapUserData{Effective: kept, Permitted: kept}
	}
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return nil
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

// These are little-endian, and have no socketcall.
var auditArchitectures = map[string]uint32{
	"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64, "arm": unix.AUDIT_ARCH_ARM, "riscv64": unix.AUDIT_ARCH_RISCV64,
}

// The layout of struct seccomp_data.
var (
	loadCall         = bpf.LoadAbsolute{Off: 0, Size: 4}
	loadArchitecture = bpf.LoadAbsolute{Off: 4, Size: 4}
)

func loadArgument(i uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: 16 + 8*i, Size: 4} }

type program = []bpf.Instruction

// when runs then, which must return, if the value last loaded is equal to value.
func when(value uint32, then ...bpf.Instruction) program {
	return append(program{bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: value, SkipTrue: uint8(len(then))}}, then...)
}

// unless is the opposite of when.
func unless(value uint32, then ...bpf.Instruction) program {
	return append(program{bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipTrue: uint8(len(then))}}, then...)
}

func assemble(p program) (*unix.SockFprog, error) {
	raw, err := bpf.Assemble(p)
	if err != nil {
		return nil, err
	}
	return &unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}, nil
}

// filterSystemCalls sends every listen to supervise, and a server's every connect. It
// shuts the ways round that, and the keyrings, which all of a user's processes share.
func filterSystemCalls(server bool) (notifications int, err error) {
	const x32 = 1 << 30
	architecture, known := auditArchitectures[runtime.GOARCH]
	if !known {
		return 0, errors.New("there is none for " + runtime.GOARCH)
	}
	allow, notify := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}, bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}
	fail := func(errno unix.Errno) bpf.Instruction {
		return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
	}
	options := slices.Concat(program{loadArgument(1)}, unless(unix.SOL_SOCKET, allow), program{loadArgument(2)})
	for _, option := range []uint32{unix.SO_ATTACH_FILTER, unix.SO_ATTACH_BPF, unix.SO_DETACH_FILTER} {
		options = append(options, when(option, fail(unix.EPERM))...)
	}
	p := slices.Concat(
		program{loadArchitecture}, unless(architecture, bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS}),
		program{loadCall, bpf.JumpIf{Cond: bpf.JumpBitsNotSet, Val: x32, SkipTrue: 1}, fail(unix.ENOSYS)},
		when(unix.SYS_LISTEN, notify),
		when(unix.SYS_SETSOCKOPT, append(options, allow)...),
		// Multipath sockets take no filter. Go asks for one first, and then for plain TCP.
		when(unix.SYS_SOCKET, slices.Concat(program{loadArgument(2)}, when(unix.IPPROTO_MPTCP, fail(unix.EPROTONOSUPPORT)), program{allow})...),
	)
	for _, call := range []uint32{unix.SYS_IO_URING_SETUP, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY} {
		p = append(p, when(call, fail(unix.ENOSYS))...)
	}
	if server {
		p = append(p, when(unix.SYS_CONNECT, notify)...)
	}
	filter, err := assemble(append(p, allow))
	if err != nil {
		return 0, err
	}
	// Before Linux 5.16 a filter also turns on mitigations that slow all code.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, uintptr(unsafe.Pointer(filter)))
	if errno == unix.EINVAL { // Before Linux 5.19 a signal can interrupt a call until it is answered.
		fd, _, errno = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(filter)))
	}
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}
