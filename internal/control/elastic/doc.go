// Package elastic decides which queued tasks start now, on which nodes and with
// how much memory. A task of an elastic job may get less than it asked for, and
// run slower, where that beats waiting. The offers and look-aheads are those of
// `dunlin sim jobs`.
//
// Plan keeps nothing between calls. Call it with a fresh Cluster whenever a job
// arrives, a task ends or a node changes, and start the tasks that it grants. It
// never grants more than a node has free, and never changes its arguments. Fit
// learns a job's duration and penalty from past runs.
//
// The package does no I/O, reads no clock and starts no goroutines. A time budget
// and parallel look-aheads come from the caller, through Options.
package elastic
