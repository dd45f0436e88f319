package backoff

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitsDoubleUpToTheLimit(t *testing.T) {
	p, last := Policy{Min: 3, Max: 20}, time.Duration(0)
	for i, want := range []time.Duration{3, 6, 12, 20, 20} {
		if last = p.Next(last); last != want || p.Delay(i+1) != want {
			t.Errorf("after failure %d, Next gives %d and Delay %d; want %d", i+1, last, p.Delay(i+1), want)
		}
	}
	if got := p.Delay(math.MaxInt); got != p.Max {
		t.Errorf("after endless failures the wait is %d", got)
	}
	if got := (Policy{Min: 30, Max: 20}).Delay(5); got != 30 {
		t.Errorf("a first wait over the limit became %d", got)
	}
}

func TestJitterTakesOffUpToAQuarter(t *testing.T) {
	var waits []time.Duration
	for range 1000 {
		waits = append(waits, Jitter(16))
	}
	if slices.Min(waits) != 12 || slices.Max(waits) != 16 || Jitter(0) != 0 {
		t.Errorf("the waits are from %d to %d", slices.Min(waits), slices.Max(waits))
	}
}

func TestPollEndsWithItsConditionOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := Policy{Min: 16, Max: 26}, time.Now()
		var looks []time.Duration
		err := p.Poll(t.Context(), func() bool {
			looks = append(looks, time.Since(began))
			return len(looks) == 5
		})
		if err != nil || !slices.Equal(looks, []time.Duration{0, 16, 36, 61, 87}) {
			t.Errorf("it looked at %d and returned %v", looks, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 100)
		defer cancel()
		if err := p.Poll(ctx, func() bool { return false }); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != 187 {
			t.Errorf("it returned %v after %d", err, time.Since(began))
		}
	})
}
