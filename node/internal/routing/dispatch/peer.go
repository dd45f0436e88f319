package dispatch

import (
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
	"github.com/dunlin-faas/dunlin/scheduler"
)

const (
	// A peer that has had calls for silence without a word is probed. Gossip
	// needs ten seconds to give up on a hung peer, and this needs about two.
	watchInterval, silence = 250 * time.Millisecond, time.Second
	// warmConnections spares the first calls to a peer a TLS handshake each.
	warmConnections = 4
)

// peer is another node as a place for calls; package peers says who there is. The
// first two fields never change, and the rest is guarded by Dispatcher.mu.
type peer struct {
	state *scheduler.Peer
	link  *peerlink.Link

	member    discovery.Member
	functions []string
	// calls and probes are those in flight.
	calls, probes int
	// taken counts the calls of this node that it has accepted.
	taken uint64
	// unreachable is set from a failed probe or connection to the next news.
	unreachable bool
}

// SetPeer implements peers.Router.
func (d *Dispatcher) SetPeer(m discovery.Member, link *peerlink.Link) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.peers[m.ID]
	if p == nil {
		p = &peer{state: scheduler.NewPeer(m.ID), link: link}
		p.state.Owner, d.peers[m.ID] = p, p
	}
	drainChanged := p.member.Draining != m.Draining
	if p.member = m; drainChanged {
		for _, name := range p.functions {
			p.offer(d.functions[name])
		}
	}
}

// SetPeerFunctions implements peers.Router.
func (d *Dispatcher) SetPeerFunctions(id string, list []peerlink.Function) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.peers[id]
	// In a small cluster any peer may get the very next call.
	if len(d.peers) <= scheduler.MaxCandidates && len(p.functions) == 0 && len(list) > 0 {
		p.link.Calls.Warm(warmConnections)
		d.sendProbe(p, nil, nil)
	}
	d.setFunctions(p, list)
}

// RemovePeer implements peers.Router.
func (d *Dispatcher) RemovePeer(id string) (busy func() bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.peers[id]
	d.setFunctions(p, nil)
	delete(d.peers, id)
	return func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return p.calls > 0
	}
}

// PeerFailed implements peers.Router.
func (d *Dispatcher) PeerFailed(id string, cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lost(d.now(), d.peers[id], cause)
}

// Reachable implements peers.Router.
func (d *Dispatcher) Reachable(id string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.peers[id] != nil && !d.peers[id].unreachable
}

// FunctionsChanged implements peers.Router.
func (d *Dispatcher) FunctionsChanged() <-chan struct{} { return d.listChanged }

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

// lost records that p could not be reached. Locked.
func (d *Dispatcher) lost(now time.Duration, p *peer, cause error) {
	p.state.Lost(now)
	if !p.unreachable && !p.member.Draining && d.peers[p.member.ID] == p {
		d.logLater(zap.WarnLevel, "cannot reach a peer; calls go elsewhere until it answers",
			zap.String("peer", p.member.Name), zap.String("rpc", p.member.RPCAddr), zap.Error(cause))
	}
	p.unreachable = true
}

// hear takes news from p about f, which may be nil. Locked.
func (d *Dispatcher) hear(now time.Duration, p *peer, f *function, news *scheduler.News, rtt time.Duration) {
	var state *scheduler.Function
	if f != nil {
		state = f.state
	}
	p.state.Hear(now, state, news, rtt)
	if p.unreachable {
		p.unreachable = false
		for _, name := range p.functions {
			d.settle(name, d.functions[name])
		}
		d.logLater(zap.InfoLevel, "a peer answers again", zap.String("peer", p.member.Name))
	}
}

var errSilent = errors.New("it does not answer")

// watchPeers finds peers that have gone silent, and those that are back.
func (d *Dispatcher) watchPeers() {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	for _, p := range d.peers {
		if p.unreachable {
			d.lost(now, p, errSilent)
		}
		_, age, _ := p.state.Status(now)
		if p.probes == 0 && (p.unreachable || p.calls > 0 && (!p.state.Known() || age > silence)) {
			d.sendProbe(p, nil, nil)
		}
	}
}

// Describe returns a member with what this node knows of its load and functions.
func (d *Dispatcher) Describe(m discovery.Member) adminapi.Peer {
	view := adminapi.Peer{
		ID: m.ID, Name: m.Name, Self: m.ID == d.id, Gateway: m.GatewayAddr, Gossip: m.GossipAddr, RPC: m.RPCAddr,
		State: "alive", Functions: []string{},
	}
	var load scheduler.Load
	if view.Self {
		load, view.Known = d.Load(), true
		for _, f := range d.Functions() {
			view.Functions = append(view.Functions, f.Name)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := d.peers[m.ID]; p != nil {
		var age, rtt time.Duration
		load, age, rtt = p.state.Status(d.now())
		view.Known, view.AgeMS, view.RTTMS = p.state.Known(), adminapi.MS(age), adminapi.MS(rtt)
		view.Functions = append(view.Functions, p.functions...)
		if slices.Sort(view.Functions); p.unreachable {
			view.State = "unreachable"
		}
	}
	if m.Draining {
		view.State = "draining"
	}
	view.Slots, view.Running, view.Queued = load.Slots, load.Running, load.Queued
	return view
}
