package async

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/allowlist"
)

const maxCallbackURL = 4096

// guard holds callbacks to the allow-list.
type guard struct {
	list allowlist.List
	own  func() []string
}

// vet returns the host and port of a callback's URL. It refuses early what is sure
// to be refused when it is dialled.
func (g *guard) vet(text string) (string, error) {
	u, err := url.Parse(text)
	var port uint64
	if err == nil {
		usual := map[string]uint64{"http": 80, "https": 443}[u.Scheme]
		if port = usual; usual != 0 && u.Port() != "" {
			port, err = strconv.ParseUint(u.Port(), 10, 16)
		}
	}
	if err != nil || port == 0 || u.Hostname() == "" || len(u.Hostname()) > 253 || len(text) > maxCallbackURL {
		return "", httperr.New(httperr.BadHeader, "%s: %.80q is not a URL such as https://example.com/done", callbackHeader, text)
	}
	host := strings.ToLower(strings.ToValidUTF8(u.Hostname(), "?"))
	if address, notOne := netip.ParseAddr(host); notOne == nil {
		err = g.check(host, netip.AddrPortFrom(address, uint16(port)))
	} else if !g.list.MayAllow(host, uint16(port)) {
		err = fmt.Errorf("%.80q is %w: it is not on the list", host, allowlist.ErrDenied)
	}
	if err != nil {
		return "", httperr.New(httperr.BadHeader, "%s: %v; an operator can allow it with async_callbacks", callbackHeader, err)
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

func (g *guard) check(host string, target netip.AddrPort) error {
	return g.list.Check(host, target, g.isOwn(target))
}

// isOwn counts the node's ports as its own on every address of this machine.
func (g *guard) isOwn(target netip.AddrPort) bool {
	address, port := allowlist.Plain(target.Addr()), strconv.Itoa(int(target.Port()))
	return slices.ContainsFunc(g.own(), func(own string) bool {
		host, ownPort, err := net.SplitHostPort(own)
		return err == nil && ownPort == port && (host == address.String() || isLocal(address))
	})
}

func isLocal(address netip.Addr) bool {
	if address.IsLoopback() {
		return true
	}
	local, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(local, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(address.AsSlice())
	})
}

// dialer checks each address that host resolves to, just before connecting to it.
func (g *guard) dialer(host string) *net.Dialer {
	return &net.Dialer{Timeout: 10 * time.Second, Control: func(_, resolved string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return g.check(host, target)
	}}
}

// transport uses no proxy, which would dial out of the guard's sight.
func (g *guard) transport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			host, _, err := net.SplitHostPort(address)
			if err != nil {
				return nil, err
			}
			return g.dialer(host).DialContext(ctx, network, address)
		},
		MaxIdleConns: maxPosting, MaxIdleConnsPerHost: maxPosting, IdleConnTimeout: 30 * time.Second,
		TLSHandshakeTimeout: 10 * time.Second, MaxResponseHeaderBytes: 64 << 10, DisableCompression: true,
	}
}
