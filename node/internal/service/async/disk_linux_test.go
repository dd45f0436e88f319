package async

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// limitFiles lets no file of this process grow past size, until lift is called.
func limitFiles(t *testing.T, size uint64) (lift func()) {
	var usual unix.Rlimit
	must.Succeed(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &usual))
	must.Succeed(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: usual.Max}))
	lift = func() { must.Succeed(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &usual)) }
	t.Cleanup(lift)
	return lift
}

func TestAFileThatCannotGrowLosesNothing(t *testing.T) {
	var runs atomic.Int64
	reply := strings.Repeat("y", 1<<20)
	o := options(t, func(w http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		_, _ = w.Write([]byte(reply))
	})
	f := open(t, o)
	lift := limitFiles(t, 1<<20)
	all := []string{f.call("f", strings.Repeat("x", 100<<10))}
	equal(t, "calls that fit", len(f.fill("f", reply)), 0)
	f.Start()
	must.Eventually(t, "a result waits for the disk", func() bool { return strings.Contains(f.describe(all[0]).Error, "cannot be stored") })
	lift()
	for _, location := range all {
		equal(t, "the result is whole", f.await(location, "done").Body.String() == reply, true)
	}
	equal(t, "runs", int(runs.Load()), len(all))
}

func TestAFullDiskLosesNothing(t *testing.T) {
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=2m"); err != nil {
		dockertest.Unavailable(t, "cannot mount a small file system: "+err.Error())
	}
	t.Cleanup(func() { must.Succeed(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	o, body := options(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }), strings.Repeat("x", 10<<10)
	o.dir = dir
	f := open(t, o)
	all := []string{f.call("f", body)}

	// First something else takes all of the disk, and the node restarts meanwhile.
	other := filepath.Join(dir, "other")
	if err := os.WriteFile(other, make([]byte, 2<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the disk did not fill: %v", err)
	}
	all = append(all, f.fill("f", body)...)
	f.stop()
	f = must.Get(tryOpen(t, o))
	must.Succeed(t, os.Remove(other))
	f.queue()

	// Then the store fills it. It must empty itself unaided, and take calls again.
	if all = append(all, f.fill("f", body)...); len(all) < 100 {
		t.Errorf("only %d calls fitted", len(all))
	}
	f.Start()
	for _, location := range all {
		f.await(location, "done")
	}
	f.insist("last", body)
}
