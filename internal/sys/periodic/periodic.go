// Package periodic repeats background work.
package periodic

import (
	"context"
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
