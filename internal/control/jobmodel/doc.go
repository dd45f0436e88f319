// Package jobmodel is the model of a cluster in which a task may start now with
// less memory than it asked for and run slower. It owns the penalty models, the
// offers, the scheduling pass and the look-aheads, which run on copies of the
// model. The algorithms follow "Don't cry over spilled records" (USENIX ATC 2017)
// and its simulator, DSS.
//
// Simulate plays a whole trace, with YARN's masters and heartbeats. Decide makes
// one round of grants for a live cluster, which has neither. Both use the same
// offers and look-aheads.
//
// Times are milliseconds and memory is MB. The package does no I/O, reads no
// clock and starts no goroutines: equal inputs give equal results, however the
// caller's Runner orders its work.
package jobmodel
