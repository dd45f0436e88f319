// Package learner holds the `learn` policy, builds any built-in policy from its name
// and options, and saves and restores what a policy has learned.
//
// Like package scheduler, it has no goroutines, locks, clocks or I/O. A policy
// belongs to one node, and its caller serialises access. Learned state is
// bounded, whatever the traffic.
package learner
