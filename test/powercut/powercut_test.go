// Emulation is slow, and the race detector would add nothing to it.

//go:build linux && !race

package powercut_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dunlin-faas/dunlin/internal/cli"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/guest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

const (
	// This binary is also the guest's first process, its dunlin and its counter.
	program = "/init"
	// guestVar, which the kernel passes on from its command line, names the test to run.
	guestVar = "DUNLIN_TEST_GUEST"
	// The second boot finds what the first said on its console in this file.
	consoleFile, keyFile = "/console", "/cluster.key"
)

func TestMain(m *testing.M) {
	switch {
	case os.Getpid() == 1 && os.Getenv(guestVar) != "":
		fmt.Println("the guest ends with", playInit())
		_ = syscall.Reboot(syscall.LINUX_REBOOT_CMD_RESTART) // qemu takes that as the end.
	case len(os.Args) == 2 && os.Args[1] == "counter":
		fmt.Println(playCounter())
	case len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-test."):
		os.Exit(cli.Main())
	default:
		m.Run()
	}
}

func playInit() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	loopback := must.Get(unix.NewIfreq("lo"))
	loopback.SetUint16(unix.IFF_UP)
	err = errors.Join(err, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback),
		syscall.Mount("proc", "/proc", "proc", 0, ""), syscall.Mount("sys", "/sys", "sysfs", 0, ""), syscall.Mount("dev", "/dev", "devtmpfs", 0, ""),
		// Nothing reaches the disk in this time unless it is asked to, not even a file that replaces another.
		os.WriteFile("/proc/sys/vm/dirty_writeback_centisecs", []byte("0"), 0),
		syscall.Mount(guest.DiskDevice, "/disk", "ext4", 0, "commit=600,noauto_da_alloc"))
	if err != nil {
		return err
	}
	tests := exec.Command(program, "-test.v", "-test.run=^"+os.Getenv(guestVar)+"$")
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	return tests.Run()
}

func playCounter() error {
	var mu sync.Mutex
	count := 0
	return http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		switch r.Method {
		case http.MethodPost:
			count++
		case http.MethodPut:
			must.Get(fmt.Fscan(r.Body, &count))
		}
		fmt.Fprint(w, count)
	}))
}

func TestAPowerCutLosesNothingAcknowledged(t *testing.T) {
	key, disk := clusterkey.Generate(), filepath.Join(t.TempDir(), "disk")
	machine := func() *guest.Machine {
		m := guest.New(t)
		m.Disk = disk
		m.Folders(0o755, "/proc", "/sys", "/dev", "/disk")
		m.Folders(0o1777, "/tmp", "/var/tmp")
		m.Program(program, must.Get(os.Executable()))
		for _, path := range []string{"/bin/cat", "/bin/sh"} {
			m.Program(path, path)
		}
		m.File(keyFile, 0o600, []byte(key.Encode()))
		return m
	}
	first := machine()
	if out, err := exec.Command("/sbin/mkfs.ext4", "-q", "-E", "lazy_itable_init=0", disk, "512M").CombinedOutput(); err != nil {
		dockertest.Unavailable(t, fmt.Sprintf("this test needs mkfs.ext4: %v %s", err, out))
	}
	console := first.CutPower(1024, guestVar+"=TestWorkInTheGuest", cutNow)
	second := machine()
	second.File(consoleFile, 0o600, console)
	second.Boot(1024, guestVar+"=TestCheckInTheGuest", "PASS: TestCheckInTheGuest")
}
