//go:build linux

package isolation_test

import (
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/guest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func inGuest() bool { return os.Getenv("DUNLIN_TEST_GUEST") != "" }

func underRace() bool {
	build, _ := debug.ReadBuildInfo()
	return slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

const testUnit = `[Unit]
Wants=dunlin.service
After=dunlin.service
SuccessAction=reboot-immediate
FailureAction=reboot-immediate

[Service]
Type=oneshot
Environment=DUNLIN_TEST_GUEST=1 DUNLIN_TEST_REQUIRE_ALL=1
ExecStart=/usr/bin/dunlin -test.v -test.parallel=1 "-test.run=^Test(PackagedService|PlainUsersNode)$$"
`

// The guest has systemd, cgroup v2, and a kernel with Landlock switched off.
func TestInAGuestWithoutLandlock(t *testing.T) {
	if underRace() {
		t.Skip("emulation is slow, and the race detector would add nothing to it")
	}
	t.Parallel()
	m := guest.New(t)
	const systemd, units = "/lib/systemd/systemd", "/etc/systemd/system/"
	if _, err := os.Stat(systemd); err != nil {
		dockertest.Unavailable(t, "this test needs systemd")
	}
	m.Folders(0o755, "/proc", "/sys", "/dev", "/run", "/var/lib", "/var/log", "/home")
	m.Folders(0o1777, "/tmp", "/var/tmp")
	m.Program("/init", systemd)
	if _, err := os.Stat(systemd + "-executor"); err == nil { // Since version 255.
		m.Program("/usr"+systemd+"-executor", systemd+"-executor")
	}
	m.Program("/usr/bin/dunlin", binary)
	for _, program := range []string{"/bin/sh", "/bin/rm"} {
		m.Program(program, program)
	}
	for path, text := range map[string]string{
		units + "dunlin.service": string(must.Get(os.ReadFile("../../deploy/package/dunlin.service"))),
		units + "test.service":   testUnit, units + "sysinit.target": "[Unit]\n", units + "basic.target": "[Unit]\n",
		"/etc/dunlin/node.yaml": string(must.Get(os.ReadFile("../../deploy/package/node.yaml"))) + "memory: 4GiB\n",
		"/etc/passwd":           "root:x:0:0::/root:/bin/sh\ndunlin-function:x:999:999::/nonexistent:/bin/false\n",
		"/etc/os-release":       "ID=test\n", "/etc/machine-id": strings.Repeat("1", 32) + "\n",
	} {
		m.File(path, 0o644, []byte(text))
	}
	m.File("/etc/dunlin/cluster.key", 0o600, []byte(clusterkey.Generate().Encode()))
	m.Boot(2560, "lsm=yama systemd.unit=test.service systemd.default_standard_output=tty systemd.show_status=0",
		"isolation: namespaces+seccomp\r", "PASS: TestPackagedService", "PASS: TestPlainUsersNode")
}

func TestPackagedService(t *testing.T) {
	if !inGuest() {
		t.Skip("TestInAGuestWithoutLandlock runs this")
	}
	s := site{T: t, address: "127.0.0.1:8080", key: "/etc/dunlin/cluster.key", config: "/etc/dunlin/node.yaml", data: "/var/lib/dunlin"}
	s.await()
	members := must.Get(os.ReadFile("/sys/fs/cgroup/system.slice/dunlin.service/dunlin-node/cgroup.procs"))
	s.pid = must.Get(strconv.Atoi(strings.Fields(string(members))[0]))
	s.keepsAppsApart()
	// The guest's kernel has no modules.
	if gaps := slices.DeleteFunc(s.describe().Gaps, func(gap string) bool { return strings.Contains(gap, "tcp_diag") }); len(gaps) > 0 {
		t.Errorf("the unit leaves gaps: %q", gaps)
	}
}
