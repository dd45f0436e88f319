// Package fanout does one piece of work for many items side by side, such as asking
// every node a question. The work must bound its own time.
package fanout

import "sync"

// Nodes is how many nodes are asked something at once.
const Nodes = 64

// Each does the work for at most limit items at a time, and returns when all is done.
func Each[T any](items []T, limit int, work func(i int, item T)) {
	var group sync.WaitGroup
	turns := make(chan struct{}, limit)
	for i, item := range items {
		turns <- struct{}{}
		group.Go(func() {
			work(i, item)
			<-turns
		})
	}
	group.Wait()
}
