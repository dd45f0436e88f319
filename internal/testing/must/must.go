// Package must ends a test that lacks what the rest of it depends on: a step's
// success, a condition, or time.
package must

import (
	"context"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

// patience only ends a test that would hang. It is no measure of speed.
const patience = time.Minute

// Succeed ends the test if there is an error.
func Succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Get returns a call's value, and panics at its error.
func Get[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Eventually waits for a condition, and ends the test if it never holds. It calls
// holds in the test's own goroutine, so holds may end the test too.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	// The test's own context has ended by the time its cleanups run.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if (backoff.Policy{Min: time.Millisecond, Max: 20 * time.Millisecond}).Poll(ctx, holds) != nil {
		t.Fatalf("gave up waiting until %s", what)
	}
}

// HaveTime skips a test under -short. It is for those that take over two seconds.
func HaveTime(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("too slow for -short")
	}
}
