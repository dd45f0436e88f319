package cpuquota

import (
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/cores"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
)

func TestBudgetLeavesTheReserve(t *testing.T) {
	for _, c := range []struct {
		machine, budget, reserve float64
		want                     cores.Tenths
	}{{2, 0, 0.2, 18}, {4, 2.3, 0.2, 23}, {2, 64, 0.2, 18}, {1.25, 0, 0.2, 10}, {1, 0, 3, 5}, {0.05, 0, 0.2, 1}} {
		if got := Budget(config.CoresSettings{CoresBudget: c.budget, CoresReserve: c.reserve}, c.machine); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestShapeNeedsEnoughCalls(t *testing.T) {
	var times []time.Duration
	for ms := 100; ms > 0; ms-- {
		times = append(times, time.Duration(ms)*time.Millisecond)
	}
	if tail, shape := tailOf(times, 95); tail != 95*time.Millisecond || shape != 50.5/95 {
		t.Errorf("p95 is %v, with the shape %v", tail, shape)
	}
	if tail, shape := tailOf(times, 99.9); tail != 100*time.Millisecond || shape != 0 {
		t.Errorf("p99.9 is %v, with the shape %v", tail, shape)
	}
}
