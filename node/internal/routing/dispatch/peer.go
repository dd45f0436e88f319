package dispatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
	"github.com/dunlin-faas/dunlin/scheduler"
)

const (
	// A peer that has had calls for silence without a word is probed. Gossip
	// needs ten seconds to give up on a hung peer, and this needs about two.
	watchInterval, silence = 250 * time.Millisecond, time.Second
	listTimeout            = 3 * time.Second
)

// peer is another live node. The first two fields never change, and the rest is
// guarded by Dispatcher.mu. A peer that moves to a new address is replaced.
type peer struct {
	state *scheduler.Peer
	link  *peerlink.Link

	member    discovery.Member
	functions []string
	// digest is that of its functions as last listed. stale is set when they may
	// have changed since.
	digest         uint32
	stale, listing bool
	// calls and probes are those in flight.
	calls, probes int
	// taken counts the calls of this node that it has accepted.
	taken uint64
	// unreachable is set from a failed probe or connection to the next news.
	unreachable bool
}

// PeerChanged takes a member that has joined or changed.
func (d *Dispatcher) PeerChanged(m discovery.Member) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.peers[m.ID]
	if p != nil && p.member.RPCAddr != m.RPCAddr {
		d.dropPeer(p)
		p = nil
	}
	if p == nil {
		if d.life.Err() != nil {
			return
		}
		link, err := peerlink.Dial(d.key, d.id, m.ID, m.RPCAddr)
		if err != nil {
			d.log.Warn("cannot use a peer", zap.String("peer", m.Name), zap.Error(err))
			return
		}
		p = &peer{state: scheduler.NewPeer(m.ID), link: link, stale: true}
		p.state.Owner, d.peers[m.ID] = p, p
		d.presume(p, peerlink.GossipedFunctions(m.Digest))
	}
	gossiped := peerlink.GossipedFunctions(m.Digest)
	p.stale = p.stale || gossiped != p.digest || p.listing
	drainChanged := p.member.Draining != m.Draining
	if p.member = m; drainChanged {
		for _, name := range p.functions {
			p.offer(d.functions[name])
		}
	}
	d.list(p)
}

// PeerLeft takes a member that is gone.
func (d *Dispatcher) PeerLeft(m discovery.Member) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := d.peers[m.ID]; p != nil {
		d.dropPeer(p)
	}
}

// Conn returns the gRPC connection to a peer, or nil if there is no such peer.
func (d *Dispatcher) Conn(peerID string) grpc.ClientConnInterface {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := d.peers[peerID]; p != nil {
		return p.link.Conn()
	}
	return nil
}

// dropPeer stops routing to p. The calls that it holds may finish for as long as
// it answers probes, since gossip can be wrong. Locked.
func (d *Dispatcher) dropPeer(p *peer) {
	d.setFunctions(p, nil)
	delete(d.peers, p.member.ID)
	retire := func() {
		p.link.Calls.Close()
		for d.hasCalls(p) && d.answers(p) {
			time.Sleep(watchInterval)
		}
		p.link.Close()
		// A peer that leaves in good order may have its last answers on the way.
		for i := 0; i < 4 && d.life.Err() == nil && d.hasCalls(p); i++ {
			time.Sleep(watchInterval)
		}
		p.link.Calls.Abort()
	}
	if !d.spawn(retire) {
		p.link.Close()
	}
}

func (d *Dispatcher) hasCalls(p *peer) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return p.calls > 0
}

func (d *Dispatcher) answers(p *peer) bool {
	ctx, cancel := context.WithTimeout(d.life, listTimeout)
	defer cancel()
	_, err := p.link.Probe(ctx, "", new(scheduler.News))
	return err == nil
}

// lost records that p could not be reached. Locked.
func (d *Dispatcher) lost(now time.Duration, p *peer, cause error) {
	p.state.Lost(now)
	if !p.unreachable && d.life.Err() == nil && !p.member.Draining && d.peers[p.member.ID] == p {
		d.log.Warn("cannot reach a peer; calls go elsewhere until it answers",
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
		d.log.Info("a peer answers again", zap.String("peer", p.member.Name))
	}
}

var errSilent = errors.New("it does not answer")

// watchPeers finds peers that have gone silent, and those that are back.
func (d *Dispatcher) watchPeers() {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	for _, p := range d.peers {
		d.list(p)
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
