// Package state keeps the memory of stateful functions in the replicated store, so that
// no answered call is forgotten and no function has two histories.
//
// A state is a group of the store, with a snapshot and a record of who holds it. The node
// that leads the group takes claims and commits from any node (leader.go), so placement
// and leadership know nothing of each other. A claim deposes the holder before it, whose
// commits fail from then on.
//
// A running program has a [Holder] (holder.go). That claims the state, restores it, and
// then lets no reply leave before a snapshot taken after it is committed (gate.go).
//
// The catalogue says which state is a function's (registry.go). While it names one, the
// function never starts empty, even if no copy can be found. Only [Service.Forget] ends it.
package state
