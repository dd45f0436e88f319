// Emulation is slow, and the race detector would add nothing to it.

//go:build !race

package cgroup

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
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
		syscall.Mount("cgroup2", top, "cgroup2", 0, "nsdelegate"), write(top, "cgroup.subtree_control", "+cpu +memory"), os.Mkdir(service, 0o755))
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
	must.HaveTime(t)
	if runtime.GOARCH != "amd64" {
		t.Skip("the guest is an amd64 machine")
	}
	t.Parallel()
	qemu, err := exec.LookPath("qemu-system-x86_64")
	kernels, _ := filepath.Glob("/boot/vmlinuz-*")
	if err == nil && len(kernels) > 0 {
		err = syscall.Access(kernels[len(kernels)-1], 4)
	}
	if err != nil || len(kernels) == 0 {
		dockertest.Unavailable(t, "this test needs qemu and a readable kernel: Debian's qemu-system-x86 and linux-image-cloud-amd64")
	}
	initrd := filepath.Join(t.TempDir(), "initrd")
	check(t, os.WriteFile(initrd, guestFiles(t), 0o600))
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	// The guest's clock counts its instructions. By the wall clock, it would charge a
	// process for the time in which a busy host did not run the emulator.
	out, err := exec.CommandContext(ctx, qemu, "-accel", "tcg", "-icount", "shift=2,sleep=off", "-m", "256", "-nodefaults", "-nic", "none",
		"-display", "none", "-serial", "stdio", "-no-reboot", "-kernel", kernels[len(kernels)-1], "-initrd", initrd,
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check "+guestVar+"=1").CombinedOutput()
	for _, want := range []string{"cgroup v2", "PASS: TestKernelThrottles", "PASS: TestKernelQuotaIsClamped", "the guest ends with <nil>"} {
		if err != nil || !bytes.Contains(out, []byte(want)) {
			t.Fatalf("the guest did not say %q (%v):\n%s", want, err, out)
		}
	}
}

// guestFiles is a cpio archive of this binary, the shell and their libraries.
func guestFiles(t *testing.T) []byte {
	self, err := os.Executable()
	check(t, err)
	files := map[string]string{"/init": self, shell: shell}
	for _, program := range []string{self, shell} {
		file, err := elf.Open(program)
		check(t, err)
		static := file.Section(".interp") == nil
		if check(t, file.Close()); static {
			continue
		}
		libraries, err := exec.Command("ldd", program).Output()
		check(t, err)
		for word := range strings.FieldsSeq(string(libraries)) {
			if filepath.IsAbs(word) {
				files[word] = word
			}
		}
	}
	var archive bytes.Buffer
	add := func(name string, mode int, data []byte) {
		// The fields of the newc format: inode, mode, owner, group, links, time, size, four for devices, the name's size and a checksum.
		fmt.Fprintf(&archive, "070701%08x%08x%016x%08x%08x%08x%032x%08x%08x%s\x00", archive.Len(), mode, 0, 1, 0, len(data), 0, len(name)+1, 0, name)
		archive.Write(make([]byte, -archive.Len()&3))
		archive.Write(data)
		archive.Write(make([]byte, -archive.Len()&3))
	}
	var addFolder func(dir string)
	addFolder = func(dir string) {
		if dir != "/" {
			addFolder(filepath.Dir(dir))
			add(dir[1:], syscall.S_IFDIR|0o755, nil)
		}
	}
	for _, dir := range []string{"/proc", "/dev", "/cgroup"} {
		addFolder(dir)
	}
	for name, source := range files {
		data, err := os.ReadFile(source)
		check(t, err)
		addFolder(filepath.Dir(name))
		add(name[1:], syscall.S_IFREG|0o755, data)
	}
	add("TRAILER!!!", 0, nil)
	return archive.Bytes()
}
