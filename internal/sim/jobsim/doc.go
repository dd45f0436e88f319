// Package jobsim owns what surrounds a simulation of batch jobs: its settings, the
// trace and topology formats, a generator of traces, and the statistics and plots
// that compare schedulers. The simulation itself is in package jobmodel.
package jobsim
