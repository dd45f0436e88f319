package plugin

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// These tests are of the server and the node's client together.

func TestAPluginThatStartsLateOrDiesComesIntoUse(t *testing.T) {
	config := new(lab).config()
	config.Address = "unix:" + socketPath(t)
	c := start(t, pluginclient.Config{Address: config.Address})
	for round := range uint64(2) {
		q := c.Prepare(1, pluginwire.SampleObservation(1))
		if _, err := q.Wait(); q != nil || !errors.Is(err, pluginclient.ErrDown) {
			t.Fatalf("with no plug-in: %v", err)
		}
		c.Report(&scheduler.Outcome{})
		same(t, c.Status().Dropped, round+1)
		_, stop := serve(t, config)
		must.Eventually(t, "connected", func() bool { return c.Status().Connected })
		ask(t, c, 2+round)
		same(t, stop(), nil)
		must.Eventually(t, "disconnected", func() bool { return !c.Status().Connected })
	}
}

func TestCheckPassesAServerAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	var lab lab
	config := lab.config()
	config.SaveEvery = time.Millisecond
	address, stop := serve(t, config)
	findings, err := pluginclient.Check(t.Context(), pluginclient.CheckConfig{Address: address, Timeout: ample})
	same(t, []any{err, len(findings), stop()}, []any{nil, 15, nil})
	for _, f := range findings {
		if !f.Passed {
			t.Errorf("%s: %s", f.Name, f.Detail)
		}
	}
	for id := range lab.disk.Range {
		t.Errorf("state was saved for %v", id)
	}
}

func TestALosslessClientDeliversEverythingInOrder(t *testing.T) {
	var lab lab
	address, _ := serve(t, lab.config())
	c := connect(t, pluginclient.Config{Address: address, Lossless: true})
	// More than fits in a batch, and Close follows at once.
	const calls = 5000
	o := pluginwire.SampleObservation(1)
	for id := uint64(1); id <= calls; id++ {
		c.Prepare(id, o)
		c.Report(pluginwire.SampleOutcome(id, o, scheduler.Choice{Action: scheduler.Forward}))
	}
	same(t, c.Close(), nil)
	lessons := lab.lessons()
	same(t, len(lessons), calls)
	for i, d := range lessons {
		same(t, []any{d.ID, d.Memo[0]}, []any{uint64(i + 1), float32(i + 1)})
	}
}

// BenchmarkDecision is a decision and its outcome. The CPU time counts both ends,
// since they share the process.
func BenchmarkDecision(b *testing.B) {
	for _, size := range []struct{ callers, candidates int }{{1, 0}, {64, 0}, {64, scheduler.MaxCandidates}} {
		b.Run(fmt.Sprintf("callers=%d/candidates=%d", size.callers, size.candidates), func(b *testing.B) {
			address, _ := serve(b, Config{New: func() (scheduler.Policy, error) { return scheduler.LocalPolicy{}, nil }})
			c, o := connect(b, pluginclient.Config{Address: address}), pluginwire.SampleObservation(1)
			for o.Candidates = nil; len(o.Candidates) < size.candidates; {
				o.Candidates = append(o.Candidates, pluginwire.SampleObservation(uint64(len(o.Candidates))).Local)
			}
			outcome := pluginwire.SampleOutcome(1, o, scheduler.Choice{Action: scheduler.Local})
			var ids atomic.Uint64
			var callers sync.WaitGroup
			b.ReportAllocs()
			b.ResetTimer()
			before := cpuTime(b)
			for range size.callers {
				callers.Go(func() {
					for id := ids.Add(1); id <= uint64(b.N); id = ids.Add(1) {
						if _, err := c.Prepare(id, o).Wait(); err != nil {
							b.Error(err)
							return
						}
						c.Report(outcome)
					}
				})
			}
			callers.Wait()
			b.ReportMetric(float64(cpuTime(b)-before)/float64(b.N), "cpu-ns/op")
		})
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
