// Package backoff spaces out retries and polls. A policy holds no state, so a wait
// can be worked out again from a stored count of failures.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Policy bounds a wait that starts at Min and grows to Max.
type Policy struct{ Min, Max time.Duration }

// Next doubles the last wait. A last wait of zero starts over.
func (p Policy) Next(last time.Duration) time.Duration { return min(max(2*last, p.Min), p.Max) }

// Delay is the wait after so many failures in a row. The first is Min, even if that
// is over Max.
func (p Policy) Delay(failures int) time.Duration {
	wait := p.Min
	for ; failures > 1 && wait < p.Max; failures-- {
		wait = p.Next(wait)
	}
	return wait
}

// Poll calls done until it is true, and returns ctx's error if that ends first. Its
// waits grow by only a quarter, so that a change is seen soon after it comes.
func (p Policy) Poll(ctx context.Context, done func() bool) error {
	for wait := p.Min; !done(); wait = min(wait+wait/4, p.Max) {
		if !Sleep(ctx, wait) {
			return ctx.Err()
		}
	}
	return nil
}

// Jitter cuts a wait by up to a quarter, so that those who failed together spread out.
func Jitter(wait time.Duration) time.Duration { return wait - rand.N(wait/4+1) }

// Sleep waits, and returns false if ctx ends first.
func Sleep(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait):
		return true
	case <-ctx.Done():
		return false
	}
}
