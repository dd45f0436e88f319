package node

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"github.com/dunlin-faas/dunlin/internal/sys/socket"
)

func listenOn(address string) (net.Listener, error) {
	if at, err := netip.ParseAddrPort(address); err == nil && at.Addr() == netip.IPv6Unspecified() {
		return socket.ListenEverywhere(int(at.Port()))
	}
	return socket.Listen(address)
}

// adaptLoopback moves what is on 127.0.0.1, as by default, to ::1 if the machine
// has only that.
func (n *node) adaptLoopback() {
	if !errors.Is(tryHost("127.0.0.1"), syscall.EADDRNOTAVAIL) || tryHost("::1") != nil {
		return
	}
	for _, address := range []*string{&n.config.Listen, &n.config.Gossip, &n.config.RPC, &n.config.UI} {
		if port, found := strings.CutPrefix(*address, "127.0.0.1:"); found {
			*address = net.JoinHostPort("::1", port)
		}
	}
}

func tryHost(host string) error {
	probe, err := net.ListenPacket("udp", net.JoinHostPort(host, "0"))
	if err != nil {
		return err
	}
	return probe.Close()
}
