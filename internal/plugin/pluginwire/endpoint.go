package pluginwire

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/socket"
	"github.com/dunlin-faas/dunlin/internal/sys/textfile"
)

const (
	// dialTimeout allows for one lost SYN, yet notices within 2 s that a host
	// which dropped everything is back.
	dialTimeout  = 1500 * time.Millisecond
	minTokenSize = 16
	// maxSocketPath is the shorter of Linux's and macOS's limits.
	maxSocketPath = 103
)

// Endpoint is a parsed address.
type Endpoint struct {
	Network, Address string
	// Local is set when traffic cannot leave the machine.
	Local bool
}

// ParseEndpoint reads host:port or unix:PATH.
func ParseEndpoint(address string) (Endpoint, error) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		if path = strings.TrimPrefix(path, "//"); path == "" || len(path) > maxSocketPath {
			return Endpoint{}, fmt.Errorf("%.200q needs a path of 1 to %d bytes, as in unix:/run/dunlin/learner.sock", address, maxSocketPath)
		}
		return Endpoint{"unix", path, true}, nil
	}
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return Endpoint{}, fmt.Errorf("%.200q is neither host:port nor unix:PATH; write it like 127.0.0.1:7948", address)
	}
	if strings.EqualFold(host, "localhost") {
		return Endpoint{"tcp", address, true}, nil
	}
	return Endpoint{"tcp", address, isLoopback(host)}, nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback()
}

// Dial connects to the endpoint. It has the form of a gRPC dialer.
func (e Endpoint) Dial(ctx context.Context, _ string) (net.Conn, error) {
	if e.Network == "unix" {
		dialer := net.Dialer{Timeout: dialTimeout}
		return dialer.DialContext(ctx, e.Network, e.Address)
	}
	// The name is resolved apart, so that slow DNS does not use up dialTimeout.
	host, port, _ := net.SplitHostPort(e.Address)
	ips, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		return nil, err
	}
	err = fmt.Errorf("%q has no loopback address; give 127.0.0.1 instead", host)
	for _, ip := range ips {
		if e.Local && !isLoopback(ip) {
			continue
		}
		var conn net.Conn
		attempt, cancel := context.WithTimeout(ctx, dialTimeout)
		conn, err = socket.Dial(attempt, net.JoinHostPort(ip, port))
		if cancel(); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// ReadToken returns "" for no file.
func ReadToken(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := textfile.Read(path, 4096)
	if err != nil {
		return "", fmt.Errorf("cannot read the plug-in's token: %w", err)
	}
	token := strings.TrimSpace(text)
	if len(token) < minTokenSize || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold one token of at least %d ASCII characters without spaces; `openssl rand -hex 32` makes one", path, minTokenSize)
	}
	return token, nil
}

// Listen binds the endpoint, replacing a Unix socket that nobody serves.
func (e Endpoint) Listen() (net.Listener, error) {
	listen := socket.Listen
	if e.Network == "unix" {
		listen = func(path string) (net.Listener, error) { return net.Listen("unix", path) }
		if err := removeStaleSocket(e.Address); err != nil {
			return nil, err
		}
	}
	listener, err := listen(e.Address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, errors.New("another program listens there; stop it, or choose another address")
	} else if err != nil {
		return nil, err
	}
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok && e.Local && !tcp.IP.IsLoopback() {
		listener.Close()
		return nil, errors.New("the name does not resolve to loopback; give 127.0.0.1 instead")
	}
	return listener, nil
}

// removeStaleSocket clears away what a killed server left behind.
func removeStaleSocket(path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return errors.New("the path exists and is not a socket; choose another")
	}
	conn, err := net.DialTimeout("unix", path, dialTimeout)
	if err == nil {
		return conn.Close()
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	return nil
}
