package connlimit

import (
	"net"
	"net/netip"
)

// Client is the addresses that count as one. The zero value is nobody in particular.
type Client netip.Prefix

// A site commonly has a whole /48 of the global IPv6 addresses to choose from.
const siteBits = 48

var globalUnicast6 = netip.MustParsePrefix("2000::/3")

// ClientAt returns the client that has the address.
func ClientAt(address netip.Addr) Client {
	address = address.Unmap().WithZone("")
	bits := address.BitLen()
	if globalUnicast6.Contains(address) {
		bits = siteBits
	}
	prefix, _ := address.Prefix(bits) // Only the zero address fails, and gives the zero prefix.
	return Client(prefix)
}

// RemoteAddr returns the address at the other end of a TCP connection, or else zero.
func RemoteAddr(conn net.Conn) netip.Addr {
	address, _ := conn.RemoteAddr().(*net.TCPAddr)
	return address.AddrPort().Addr()
}

// tally counts what each client holds.
type tally map[Client]int

func (t tally) add(c Client, n int) {
	if t[c] += n; t[c] == 0 || c == (Client{}) {
		delete(t, c)
	}
}
