// Emulation is slow, and the race detector would add nothing to it.

//go:build !race

package cgroup

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/guest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// guestVar, which the kernel passes on from its command line, makes this binary
// the guest's first process.
const guestVar = "DUNLIN_TEST_GUEST"

func TestMain(m *testing.M) {
	if os.Getenv(guestVar) == "" || os.Getpid() != 1 {
		os.Exit(m.Run())
	}
	fmt.Println("the guest ends with", playInit())
	_ = syscall.Reboot(syscall.LINUX_REBOOT_CMD_RESTART) // qemu takes that as the end.
}

// playInit runs the kernel tests as systemd would a service with Delegate=yes: as
// an unprivileged user, alone in a cgroup that it owns, with no controller enabled.
func playInit() error {
	const top, service, user = "/cgroup", "/cgroup/dunlin.service", 1000
	err := errors.Join(
		syscall.Mount("proc", "/proc", "proc", 0, ""), syscall.Mount("dev", "/dev", "devtmpfs", 0, ""),
		syscall.Mount("cgroup2", top, "cgroup2", 0, "nsdelegate"), write(top, "cgroup.subtree_control", "+cpu +memory +pids"), os.Mkdir(service, 0o755))
	for _, file := range []string{"", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"} {
		err = errors.Join(err, os.Chown(filepath.Join(service, file), user, user))
	}
	dir, openErr := os.Open(service)
	if err = errors.Join(err, openErr); err != nil {
		return err
	}
	defer dir.Close()
	tests := exec.Command("/init", "-test.v", "-test.run=^TestKernel")
	tests.Env, tests.Stdout, tests.Stderr = []string{"DUNLIN_TEST_REQUIRE_ALL=1"}, os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	startInside(tests.SysProcAttr, int(dir.Fd()))
	return tests.Run()
}

func TestVersion2InAGuest(t *testing.T) {
	t.Parallel()
	m := guest.New(t)
	m.Folders(0o755, "/proc", "/dev", "/cgroup")
	m.Program("/init", must.Get(os.Executable()))
	m.Program(shell, shell)
	m.Boot(256, guestVar+"=1", "cgroup v2", "PASS: TestKernelThrottles", "PASS: TestKernelQuotaIsClamped", "the guest ends with <nil>")
}
