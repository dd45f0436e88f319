package dispatch

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/node/internal/cluster/fanout"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Each node keeps every peer's list of functions. It fetches one again when the
// peer announces a change, or gossips a digest that does not match.

const (
	maxAnnouncing   = 32
	announceTimeout = 250 * time.Millisecond
	// warmConnections spares the first calls to a peer a TLS handshake each.
	warmConnections = 4
)

func (d *Dispatcher) noteListChange() {
	select {
	case d.listChanged <- struct{}{}:
	default:
	}
}

// StartAnnouncing tells the peers of each change in what this node serves, and
// calls gossip for the sake of those that do not hear.
func (d *Dispatcher) StartAnnouncing(gossip func()) {
	// Peers learn the first list when they meet the node.
	select {
	case <-d.listChanged:
		gossip()
	default:
	}
	d.background.Go(func() {
		for {
			select {
			case <-d.listChanged:
			case <-d.life.Done():
				return
			}
			start := time.Now()
			d.announce()
			gossip()
			// A burst of changes may take half of this goroutine's time at most.
			time.Sleep(time.Since(start))
		}
	})
}

func (d *Dispatcher) announce() {
	d.mu.Lock()
	peers := slices.DeleteFunc(slices.Collect(maps.Values(d.peers)), func(p *peer) bool { return p.unreachable })
	d.mu.Unlock()
	fanout.Each(peers, maxAnnouncing, func(_ int, p *peer) {
		ctx, cancel := context.WithTimeout(d.life, announceTimeout)
		defer cancel()
		_ = p.link.Announce(ctx, d.id) // Gossip reaches the rest.
	})
}

// Announced hears that a peer's functions have changed.
func (d *Dispatcher) Announced(peerID string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := d.peers[peerID]; p != nil {
		p.stale = true
		d.list(p)
	}
}

// presume gives a new peer this node's own list, if it gossips the same digest. In a
// large cluster of like nodes, that spares a handshake between each pair. Locked.
func (d *Dispatcher) presume(p *peer, gossiped uint32) {
	if len(d.peers) <= 2*scheduler.MaxCandidates {
		return
	}
	if own := d.ownFunctions(); peerlink.Digest(own) == gossiped {
		p.digest, p.stale = gossiped, false
		d.setFunctions(p, own)
	}
}

// list fetches p's functions if they are out of date. After a failure,
// watchPeers asks again. Locked.
func (d *Dispatcher) list(p *peer) {
	if !p.stale || p.listing {
		return
	}
	p.stale = false
	p.listing = d.spawn(func() {
		ctx, cancel := context.WithTimeout(d.life, listTimeout)
		defer cancel()
		list, err := p.link.Functions(ctx)

		d.mu.Lock()
		defer d.mu.Unlock()
		p.listing = false
		switch {
		case d.peers[p.member.ID] != p:
		case err != nil:
			p.stale = true
			d.lost(d.now(), p, err)
		default:
			// In a small cluster any peer may get the very next call.
			if len(d.peers) <= scheduler.MaxCandidates && len(p.functions) == 0 && len(list) > 0 {
				p.link.Calls.Warm(warmConnections)
				d.sendProbe(p, nil, nil)
			}
			p.digest = peerlink.Digest(list)
			d.setFunctions(p, list)
			d.list(p)
		}
	})
}

// offer makes p a candidate for f if it can take calls. A cold or failed
// instance is none: calls go to warm ones while there are any. Locked.
func (p *peer) offer(f *function) {
	if p.member.Draining || f.offered[p].Standby != peerlink.Ready {
		f.state.RemovePeer(p.state)
	} else {
		f.state.AddPeer(p.state)
	}
}

// setFunctions replaces what p has. Locked.
func (d *Dispatcher) setFunctions(p *peer, list []peerlink.Function) {
	gone := map[string]bool{}
	for _, name := range p.functions {
		gone[name] = true
	}
	p.functions = nil
	for _, terms := range list {
		// Even an entry that looks the same counts as a change: the instance may have
		// gone and come back since the last list.
		f := d.function(terms.Name)
		f.offered[p] = terms
		p.offer(f)
		d.settle(terms.Name, f)
		p.functions = append(p.functions, terms.Name)
		delete(gone, terms.Name)
	}
	for name := range gone {
		f := d.functions[name]
		delete(f.offered, p)
		f.state.RemovePeer(p.state)
		d.settle(name, f)
	}
}

// Listing reports whether the functions of some peer are still to be fetched.
func (d *Dispatcher) Listing() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.peers {
		if p.stale || p.listing {
			return true
		}
	}
	return false
}
