package allowlist

import (
	"net/netip"
	"slices"
)

// Site is what a node knows of the addresses around it.
type Site struct {
	// Interfaces are this machine's addresses, each with the length of its subnet.
	Interfaces []netip.Prefix
	// Peers are the addresses of the cluster's other machines.
	Peers []netip.Addr
	// Closed holds instances, and the node's listeners other than its gateway. Each
	// port counts at the given address, if any, and on every machine of the cluster.
	Closed []netip.AddrPort
	// Containers are the subnets on which this machine's instances have addresses.
	Containers []netip.Prefix
	// Gateway is the port on which the node takes calls.
	Gateway uint16
	// FirstInstancePort begins the range, up to 65535, from which nodes give ports to instances.
	FirstInstancePort uint16
}

// standing is how much it takes to reach an address.
type standing int

const (
	public standing = iota
	// private needs a known caller, or any rule but public.
	private
	// gateway and instancePort need a rule with both the address and the port.
	gateway
	instancePort
	// No rule opens what is closed.
	closed
)

var (
	globalUnicast6 = netip.MustParsePrefix("2000::/3")
	// notGlobal is what IANA's special-purpose registries add to netip's classes, and
	// the tunnels that may lead to any IPv4 address.
	notGlobal = prefixes(
		"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "240.0.0.0/4",
		"2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20",
	)
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func within(list []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Contains(address) })
}

func isGlobal(address netip.Addr) bool {
	return address.IsGlobalUnicast() && !address.IsPrivate() && (address.Is4() || globalUnicast6.Contains(address)) && !within(notGlobal, address)
}

// IsLocal reports whether the address is one of this machine's.
func (s Site) IsLocal(address netip.Addr) bool {
	address = plain(address)
	return address.IsLoopback() || slices.ContainsFunc(s.Interfaces, func(p netip.Prefix) bool { return p.Addr() == address })
}

// standingOf takes a plain address. The cluster's machines and their neighbours are
// private even with global addresses, since a node reaches them from behind the firewall.
func (s Site) standingOf(address netip.Addr, port uint16) standing {
	local := s.IsLocal(address)
	ours := local || slices.ContainsFunc(s.Peers, func(peer netip.Addr) bool { return plain(peer) == address })
	switch {
	case slices.ContainsFunc(s.Closed, func(c netip.AddrPort) bool { return c.Port() == port && (ours || plain(c.Addr()) == address) }),
		!local && within(s.Containers, address):
		return closed
	case local && port == s.Gateway:
		return gateway
	case ours && s.FirstInstancePort > 0 && port >= s.FirstInstancePort:
		return instancePort
	case ours || within(s.Interfaces, address) || !isGlobal(address):
		return private
	}
	return public
}
