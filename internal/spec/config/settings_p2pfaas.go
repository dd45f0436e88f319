package config

import (
	"math"
	"net"
	"strconv"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// P2PSettings are part of a Node.
type P2PSettings struct {
	P2PSchedulerPort, P2PDiscoveryPort, P2PLearnerPort int
	// P2POpen lets anyone change settings and train, on any listener.
	P2POpen bool
	// P2POwnRewards lets the node's own rewards train LearningScheduler.
	P2POwnRewards bool
}

var p2pfaasSettings = []setting{
	{"p2pfaas", "false", "also serve the three P2PFaaS ports, on the host of --listen and always in plain HTTP",
		plain("bool", yamlfile.ParseBool, func(n *Node) *bool { return &n.P2PFaaS })},
	{"p2pfaas_scheduler_port", "18080", "port of the P2PFaaS scheduler routes",
		count(1, math.MaxUint16, func(n *Node) *int { return &n.P2PSchedulerPort })},
	{"p2pfaas_discovery_port", "19000", "port of the P2PFaaS discovery routes",
		count(1, math.MaxUint16, func(n *Node) *int { return &n.P2PDiscoveryPort })},
	{"p2pfaas_learner_port", "19020", "port of the P2PFaaS learner routes",
		count(1, math.MaxUint16, func(n *Node) *int { return &n.P2PLearnerPort })},
	{"p2pfaas_open", "false", "let anyone who reaches the P2PFaaS ports configure and train the node, without the admin token",
		plain("bool", yamlfile.ParseBool, func(n *Node) *bool { return &n.P2POpen })},
	{"p2pfaas_own_rewards", "false", "train LearningScheduler on the node's own rewards, for clients that send none; a call that both reward counts twice",
		plain("bool", yamlfile.ParseBool, func(n *Node) *bool { return &n.P2POwnRewards })},
}

// Listener is an address, with the setting that chose its port.
type Listener struct{ Setting, Address string }

// P2PListeners returns those of the scheduler, discovery and the learner.
func (n Node) P2PListeners() [3]Listener {
	at := func(port int) string { return net.JoinHostPort(hostOf(n.Listen), strconv.Itoa(port)) }
	return [3]Listener{
		{"p2pfaas_scheduler_port", at(n.P2PSchedulerPort)},
		{"p2pfaas_discovery_port", at(n.P2PDiscoveryPort)},
		{"p2pfaas_learner_port", at(n.P2PLearnerPort)},
	}
}

func (l *loader) checkP2PPorts() error {
	n := &l.node
	if !n.P2PFaaS {
		return nil
	}
	taken := []Listener{{"listen", n.Listen}, {"gossip", n.Gossip}, {"rpc", n.RPC}}
	for _, this := range n.P2PListeners() {
		for _, other := range taken {
			if collide(this.Address, other.Address) {
				return l.errorf(this.Setting, "port %s is also the port of %s; give each its own", portOf(this.Address), other.Setting)
			}
		}
		taken = append(taken, this)
	}
	return nil
}
