package async

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/allowlist"
)

const maxCallbackURL = 4096

// guard posts callbacks, and holds them to the allow-list.
type guard struct {
	list allowlist.List
	site func() (allowlist.Site, error)
	// posters is by whether the caller is known, so that a stranger's callback never
	// takes a connection that was opened for a known caller.
	posters map[bool]*http.Transport
}

func newGuard(list allowlist.List, site func() (allowlist.Site, error)) *guard {
	g := &guard{list: list, site: site}
	g.posters = map[bool]*http.Transport{false: g.transport(false), true: g.transport(true)}
	return g
}

func (g *guard) close() {
	for _, poster := range g.posters {
		poster.CloseIdleConnections()
	}
}

// vet returns the host and port of a callback's URL. It refuses early what is sure
// to be refused when it is dialled.
func (g *guard) vet(text string, known bool) (string, error) {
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
	// Servers differ in how they tidy a path, so the name is refused wherever it stands.
	if strings.Contains(strings.ToLower(u.Path), "/_dunlin") {
		return "", httperr.New(httperr.BadHeader, "%s: paths that hold /_dunlin are for nodes alone", callbackHeader)
	}
	host := strings.ToLower(strings.ToValidUTF8(u.Hostname(), "?"))
	if address, notOne := netip.ParseAddr(host); notOne == nil {
		err = g.check(host, netip.AddrPortFrom(address, uint16(port)), known)
	} else if !g.list.MayAllow(host, uint16(port)) {
		err = fmt.Errorf("%.80q is %w: it is not on the list in async_callbacks", host, allowlist.ErrDenied)
	}
	if err != nil {
		return "", httperr.New(httperr.BadHeader, "%s: %v", callbackHeader, err)
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

func (g *guard) check(host string, target netip.AddrPort, known bool) error {
	site, err := g.site()
	if err != nil {
		return err
	}
	return g.list.Check(host, target, site, known)
}

// dialer checks each address that host resolves to, just before connecting to it.
func (g *guard) dialer(host string, known bool) *net.Dialer {
	return &net.Dialer{Timeout: 10 * time.Second, Control: func(_, resolved string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		if err != nil {
			return err
		}
		return g.check(host, target, known)
	}}
}

// transport uses no proxy, which would dial out of the guard's sight.
func (g *guard) transport(known bool) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			host, _, err := net.SplitHostPort(address)
			if err != nil {
				return nil, err
			}
			return g.dialer(host, known).DialContext(ctx, network, address)
		},
		MaxIdleConns: maxPosting, MaxIdleConnsPerHost: maxPosting, IdleConnTimeout: 30 * time.Second,
		TLSHandshakeTimeout: 10 * time.Second, MaxResponseHeaderBytes: 64 << 10, DisableCompression: true,
	}
}
