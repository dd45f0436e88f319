package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/dunlin-faas/dunlin/node/internal/socket"
)

// Config describes an upstream.
type Config struct {
	// URL is http://HOST[:PORT][/BASE] or the same with https.
	URL string
	// TLS serves an https URL; nil means the system's roots.
	TLS *tls.Config
	// Dial, if set, replaces TCP to the URL's host. TLS goes on top of it.
	Dial func(ctx context.Context) (net.Conn, error)
	// Peer marks another node. It is trusted, gets the PeerTarget and the
	// X-Dunlin-Peer-* headers, and must accept a call before a streamed body is sent.
	Peer bool
	// Trusted lets the upstream set X-Dunlin-* headers and trailers.
	Trusted bool
	// DialTimeout bounds connecting and the handshake; 3 s by default.
	DialTimeout time.Duration
	// MaxIdle bounds the idle connections kept; 256 by default.
	MaxIdle int
	// IdleTimeout is how long one is kept; 60 s by default.
	IdleTimeout time.Duration
}

// Pool holds the connections to one upstream. It is safe for concurrent use.
type Pool struct {
	cfg      Config
	host     string
	basePath string
	tls      *tls.Config

	open      context.Context // ends at Close
	stopDials context.CancelFunc
	warmers   sync.WaitGroup
	// handshakes holds a value for each one under way; see dial.
	handshakes  chan struct{}
	lastFailure atomic.Pointer[error]

	mu      sync.Mutex
	idle    []*conn // oldest first
	conns   map[*conn]struct{}
	limit   reuseLimit
	expiry  *time.Timer // nil unless pending
	warming bool
	closed  bool
}

// NewPool returns a pool, without connecting.
func NewPool(cfg Config) (*Pool, error) {
	u, err := url.Parse(cfg.URL)
	switch {
	case err != nil:
		return nil, fmt.Errorf("upstream address: %w", err)
	case u.Scheme != "http" && u.Scheme != "https", u.Hostname() == "", !httpguts.ValidHostHeader(u.Host):
		return nil, fmt.Errorf("upstream address %q must look like http://HOST:PORT or https://HOST:PORT", u.Redacted())
	case u.User != nil, u.RawQuery != "", u.Fragment != "":
		return nil, fmt.Errorf("upstream address %q may have a path, but no user, query or fragment", u.Redacted())
	case u.Scheme == "http" && cfg.TLS != nil:
		return nil, fmt.Errorf("upstream address %q has TLS settings, so it must start with https://", cfg.URL)
	case cfg.DialTimeout < 0, cfg.MaxIdle < 0, cfg.IdleTimeout < 0:
		return nil, errors.New("connection pool limits must not be negative")
	}
	cfg.Trusted = cfg.Trusted || cfg.Peer
	cfg.DialTimeout = cmp.Or(cfg.DialTimeout, 3*time.Second)
	cfg.MaxIdle = cmp.Or(cfg.MaxIdle, 256)
	cfg.IdleTimeout = cmp.Or(cfg.IdleTimeout, time.Minute)

	p := &Pool{cfg: cfg, host: u.Host, basePath: u.EscapedPath(), conns: map[*conn]struct{}{}}
	p.limit = reuseLimit{ceiling: cfg.IdleTimeout, proven: cfg.Peer}
	if cfg.Peer {
		p.limit.announced = 2 * cfg.IdleTimeout // Nodes keep theirs open for longer than that.
	}
	p.open, p.stopDials = context.WithCancel(context.Background())
	port := "80"
	if u.Scheme == "https" {
		port, p.handshakes = "443", make(chan struct{}, maxHandshakes)
		p.tls = cmp.Or(cfg.TLS, &tls.Config{}).Clone()
		p.tls.ServerName = cmp.Or(p.tls.ServerName, u.Hostname())
		p.tls.NextProtos = []string{"http/1.1"}
	}
	if cfg.Dial == nil {
		address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
		p.cfg.Dial = func(ctx context.Context) (net.Conn, error) {
			return socket.Dial(ctx, address)
		}
	}
	return p, nil
}

// Warm opens n connections in the background, unless the pool has one already.
func (p *Pool) Warm(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.warming || len(p.conns) > 0 {
		return
	}
	p.warming = true
	p.warmers.Go(func() {
		for range n {
			c, err := p.dial(p.open, time.Time{})
			if err != nil {
				break // The first call meets the failure again, and can report it.
			}
			p.put(c, 0)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.warming = false
	})
}

// Close closes the idle connections and fails new calls as NotStarted. Calls in
// flight run to their end.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.dropOldest(len(p.idle))
	if p.expiry != nil {
		p.expiry.Stop()
	}
	p.mu.Unlock()
	p.stopDials()
	p.warmers.Wait()
}

// Abort is Close, and also breaks the calls and tunnels in flight.
func (p *Pool) Abort() {
	p.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.conns {
		c.interrupt()
	}
}

// Secured returns the pool's open TLS connections, idle or not. The caller may
// read their state, and break one off by closing its NetConn.
func (p *Pool) Secured() (all []*tls.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.conns {
		if secure, ok := c.stream.(*tls.Conn); ok {
			all = append(all, secure)
		}
	}
	return all
}

// takeIdle returns a connection that is safe to reuse and how long it was idle,
// or nil. One that will ask, and so check itself, is not checked here.
func (p *Pool) takeIdle(now time.Time, streamed bool) (*conn, time.Duration) {
	for {
		p.mu.Lock()
		last := len(p.idle) - 1
		if last < 0 {
			p.mu.Unlock()
			return nil, 0
		}
		c := p.idle[last]
		p.idle[last], p.idle = nil, p.idle[:last]
		limit, proven := p.limit.value(), p.limit.proven
		idle := now.Sub(c.idleSince)
		c.assumeQuiet = p.limit.reuse(idle, c.bodiless)
		p.mu.Unlock()

		if streamed && !p.cfg.Peer { // A peer gets the body only once it has answered.
			limit = min(limit, maxIdleForStream)
		}
		if !proven && c.calls > 0 && idle < probation {
			time.Sleep(probation - idle)
			idle = probation
		}
		if idle <= limit && !streamed && c.seasoned() {
			return c, idle
		}
		alive := c.alive()
		if alive && idle <= limit {
			return c, idle
		}
		p.found(alive, idle)
		p.discard(c)
	}
}

func (p *Pool) found(open bool, idle time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit.found(open, idle)
}

// distrust follows a reply that was malformed, or longer than it said.
func (p *Pool) distrust() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit.streak = 0
}

// put makes c idle. keepAlive is the idle timeout its upstream announced, or zero.
func (p *Pool) put(c *conn, keepAlive time.Duration) {
	c.resetBuffer()
	c.idleSince = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, c)
	if p.closed || len(p.idle) > p.cfg.MaxIdle {
		p.dropOldest(1)
	}
	if keepAlive > 0 {
		p.limit.announced = keepAlive
	}
	if p.expiry == nil && !p.closed {
		p.expiry = time.AfterFunc(p.cfg.IdleTimeout, p.expire)
	}
}

func (p *Pool) markProven() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit.proven = true
}

func (p *Pool) discard(c *conn) {
	c.interrupt()
	c.resetBuffer()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, c)
}

func (p *Pool) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, c := range p.idle {
		if left := p.cfg.IdleTimeout - time.Since(c.idleSince); left > 0 {
			p.dropOldest(i)
			p.expiry.Reset(left)
			return
		}
	}
	p.dropOldest(len(p.idle))
	p.expiry = nil
}

// dropOldest closes n idle connections. The caller holds p.mu.
func (p *Pool) dropOldest(n int) {
	for _, c := range p.idle[:n] {
		c.interrupt()
		delete(p.conns, c)
	}
	p.idle = slices.Delete(p.idle, 0, n)
}
