// Package periodic repeats background work.
package periodic

import (
	"context"
	"sync"
	"time"
)

// Run does the work after each interval, until ctx ends. Turns that pass while it
// works are dropped.
func Run(ctx context.Context, interval time.Duration, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			work()
		case <-ctx.Done():
			return
		}
	}
}

// Signal wakes one goroutine. Make it with room for one value.
type Signal chan struct{}

// Raise never blocks. Many raises add up to one.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Group is the goroutines of one service. As a context it ends at Close.
type Group struct {
	context.Context
	end     context.CancelFunc
	running sync.WaitGroup
}

// NewGroup returns an empty group.
func NewGroup() *Group {
	ctx, end := context.WithCancel(context.Background())
	return &Group{Context: ctx, end: end}
}

// Go starts work that returns once the group has ended.
func (g *Group) Go(work func()) { g.running.Go(work) }

// Every starts [Run].
func (g *Group) Every(interval time.Duration, work func()) { g.Go(func() { Run(g, interval, work) }) }

// Whenever does the work at each signal.
func (g *Group) Whenever(signal <-chan struct{}, work func()) {
	g.Go(func() {
		for {
			select {
			case <-signal:
				work()
			case <-g.Done():
				return
			}
		}
	})
}

// Close ends the group, and waits for its goroutines.
func (g *Group) Close() {
	g.end()
	g.running.Wait()
}
