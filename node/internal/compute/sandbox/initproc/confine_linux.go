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

// confine restricts this thread, and so all that it starts. It returns the file on
// which their calls to the supervisor arrive.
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
	landlock := HasLandlock()
	if landlock {
		if err := scopeSockets(); err != nil {
			return 0, fmt.Errorf("applying Landlock: %w", err)
		}
	}
	if notifications, err = filterSystemCalls(!landlock, plan.Bridge != ""); err != nil {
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

// filterSystemCalls sends the supervisor every listen and connect, and has it make the Unix or
// TCP sockets if asked. It shuts the ways round that, and the keyrings, which all of a user's processes share.
func filterSystemCalls(makeUnix, makeTCP bool) (notifications int, err error) {
	const x32 = 1 << 30
	architecture, known := auditArchitectures[runtime.GOARCH]
	if !known {
		return 0, errors.New("there is none for " + runtime.GOARCH)
	}
	allow, notify := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}, bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}
	fail := func(errno unix.Errno) bpf.Instruction {
		return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
	}
	refuse := func(level uint32, options ...uint32) program {
		p := program{loadArgument(2)}
		for _, option := range options {
			p = append(p, when(option, fail(unix.EPERM))...)
		}
		return when(level, append(p, allow)...)
	}
	options := slices.Concat(
		program{loadArgument(1)},
		refuse(unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, unix.SO_ATTACH_BPF, unix.SO_DETACH_FILTER),
		refuse(unix.IPPROTO_TCP, unix.TCP_MD5SIG, unix.TCP_MD5SIG_EXT),
		refuse(unix.IPPROTO_IP, unix.IP_MINTTL),
	)
	// These carry TCP in sockets that take no filter. Go asks for multipath first, and then for plain TCP.
	sockets := slices.Concat(
		program{loadArgument(2)}, when(unix.IPPROTO_MPTCP, fail(unix.EPROTONOSUPPORT)),
		program{loadArgument(0)}, when(unix.AF_SMC, fail(unix.EAFNOSUPPORT)), when(unix.AF_RDS, fail(unix.EAFNOSUPPORT)),
	)
	// The C library asks about the network's interfaces through a datagram socket, so those stay.
	const kindMask = 0xf
	connected := slices.Concat(
		program{loadArgument(1), bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: kindMask}},
		when(unix.SOCK_STREAM, notify), when(unix.SOCK_SEQPACKET, notify), program{allow},
	)
	if makeUnix {
		sockets = append(sockets, when(unix.AF_UNIX, connected...)...)
	}
	if makeTCP {
		sockets = slices.Concat(sockets, when(unix.AF_INET, connected...), when(unix.AF_INET6, connected...))
	}
	p := slices.Concat(
		program{loadArchitecture}, unless(architecture, bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS}),
		program{loadCall, bpf.JumpIf{Cond: bpf.JumpBitsNotSet, Val: x32, SkipTrue: 1}, fail(unix.ENOSYS)},
		when(unix.SYS_LISTEN, notify), when(unix.SYS_CONNECT, notify),
		when(unix.SYS_SETSOCKOPT, append(options, allow)...),
		when(unix.SYS_SOCKET, append(sockets, allow)...),
	)
	for _, call := range []uint32{unix.SYS_IO_URING_SETUP, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY} {
		p = append(p, when(call, fail(unix.ENOSYS))...)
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
