package node

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/spec/allowlist"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
)

// site describes the node's surroundings as they are now, for judging a callback's address.
func (n *node) site() (allowlist.Site, error) {
	self := n.cluster.Self()
	site := allowlist.Site{Gateway: addrPort(self.GatewayAddr).Port(), FirstInstancePort: process.FirstPort}
	interfaces, err := net.InterfaceAddrs()
	if err != nil {
		return site, fmt.Errorf("cannot list this machine's addresses: %w", err)
	}
	for _, address := range interfaces {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			site.Interfaces = append(site.Interfaces, prefix)
		}
	}
	// Behind NAT, the address that the node advertises is on no interface.
	if advertised := addrPort(self.GossipAddr).Addr(); advertised.IsValid() {
		site.Interfaces = append(site.Interfaces, netip.PrefixFrom(advertised, advertised.BitLen()))
	}

	closed := []string{self.GossipAddr, self.RPCAddr, n.config.UI, n.config.Learner, n.config.Shadow, strings.TrimPrefix(n.config.Docker, "tcp://")}
	if n.config.P2PFaaS {
		for _, l := range n.config.P2PListeners() {
			closed = append(closed, l.Address)
		}
	}
	for _, peer := range n.cluster.Peers() {
		address := addrPort(peer.GossipAddr).Addr()
		if site.Peers = append(site.Peers, address); site.IsLocal(address) {
			closed = append(closed, peer.GossipAddr, peer.RPCAddr, fmt.Sprint(":", innerPort(peer.ID)))
		}
	}
	for subnet, address := range n.inner.addresses() {
		closed, site.Containers = append(closed, address), append(site.Containers, subnet)
	}
	for _, address := range append(closed, n.host.Addresses()...) {
		site.Closed = append(site.Closed, addrPort(address))
	}
	return site, nil
}

// addrPort reads host:port. A name gives no address, and other text port 0 as well.
func addrPort(text string) netip.AddrPort {
	host, port, _ := net.SplitHostPort(text)
	address, _ := netip.ParseAddr(host)
	number, _ := strconv.ParseUint(port, 10, 16)
	return netip.AddrPortFrom(address, uint16(number))
}
