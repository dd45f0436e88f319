package dispatch

import "time"

// InProgress counts the calls in progress, here or at a peer, other than upgraded connections.
func (d *Dispatcher) InProgress() int { return int(d.open.Load() - d.tunnels.Load()) }

// Tunnels counts the upgraded connections.
func (d *Dispatcher) Tunnels() int { return int(d.tunnels.Load()) }

// LongestTimeout is the highest among the functions that the node knows.
func (d *Dispatcher) LongestTimeout() (longest time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range d.functions {
		longest = max(longest, f.terms.Timeout)
	}
	return longest
}
