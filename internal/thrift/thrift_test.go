package thrift

import (
	"runtime"
	"sync"
	"testing"
	"time"
)

func TestGarbageGetsAboutTheSameRoomWhateverIsLive(t *testing.T) {
	for megabytes, want := range map[uint64]int{0: 300, 3: 300, 6: 200, 12: 100, 15: 75, 1000: 50} {
		if got := gcPercent(megabytes << 20); got != want {
			t.Errorf("%d MiB live: got %d, want %d", megabytes, got, want)
		}
	}
}

func TestOneThreadOnlyAfterALastingCalm(t *testing.T) {
	var w width
	for i, s := range []struct {
		intervals      int
		cores, waiting float64
		narrow         bool
	}{
		{calmFor - 1, 0.1, 0, false},
		{1, 0.6, 0, false}, // The count starts again.
		{calmFor - 1, 0.1, 0, false},
		{1, 0.1, 0, true},
		{100, 0.7, 0.7, true},
		{1, 0.9, 0, false},
		{100, 0.7, 0, false},
		{calmFor, 0, 0, true},
		{1, 0.2, 3, false}, // Starved by other programs.
	} {
		for range s.intervals {
			w.observe(s.cores, s.waiting)
		}
		if w.narrow() != s.narrow {
			t.Fatalf("step %d, %+v: narrow is %t", i, s, w.narrow())
		}
	}
}

func TestWaitingGoroutinesBringTheOtherThreadsBack(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	runtime.SetDefaultGOMAXPROCS()
	all := runtime.GOMAXPROCS(0)
	step := threadsStep()
	until := func(threads int, work func()) {
		t.Helper()
		for range 3000 {
			work()
			if step(); runtime.GOMAXPROCS(0) == threads {
				return
			}
		}
		t.Fatalf("it never went to %d threads", threads)
	}
	until(1, func() { time.Sleep(5 * time.Millisecond) })
	until(all, func() {
		var crowd sync.WaitGroup
		for range 1000 {
			crowd.Go(runtime.Gosched)
		}
		crowd.Wait()
	})
}
