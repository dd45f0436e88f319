package plugin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/textfile"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
)

const (
	// dialTimeout allows for one lost SYN, yet notices within 2 s that a host
	// which dropped everything is back.
	dialTimeout = 1500 * time.Millisecond
	// welcomeTimeout can be long: a stopped process has its connections held by
	// the kernel, and answers them as soon as it runs again.
	welcomeTimeout = 5 * time.Second
	// window is the flow control window. Fixing it spares the pings with which
	// gRPC would otherwise measure the link.
	window       = 1 << 20
	maxMessage   = maxState + 4096
	minTokenSize = 16
	// maxSocketPath is the shorter of Linux's and macOS's limits.
	maxSocketPath = 103
)

// endpoint is a parsed address.
type endpoint struct {
	network, address string
	// local is set when traffic cannot leave the machine.
	local bool
}

func parseEndpoint(address string) (endpoint, error) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		if path = strings.TrimPrefix(path, "//"); path == "" || len(path) > maxSocketPath {
			return endpoint{}, fmt.Errorf("%.200q needs a path of 1 to %d bytes, as in unix:/run/dunlin/learner.sock", address, maxSocketPath)
		}
		return endpoint{"unix", path, true}, nil
	}
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return endpoint{}, fmt.Errorf("%.200q is neither host:port nor unix:PATH; write it like 127.0.0.1:7948", address)
	}
	if strings.EqualFold(host, "localhost") {
		return endpoint{"tcp", address, true}, nil
	}
	return endpoint{"tcp", address, isLoopback(host)}, nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback()
}

func (e endpoint) dial(ctx context.Context, _ string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	if e.network == "unix" {
		return dialer.DialContext(ctx, e.network, e.address)
	}
	// The name is resolved apart, so that slow DNS does not use up dialTimeout.
	host, port, _ := net.SplitHostPort(e.address)
	ips, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		return nil, err
	}
	err = fmt.Errorf("%q has no loopback address; give 127.0.0.1 instead", host)
	for _, ip := range ips {
		if e.local && !isLoopback(ip) {
			continue
		}
		var conn net.Conn
		if conn, err = dialer.DialContext(ctx, e.network, net.JoinHostPort(ip, port)); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// readToken returns "" for no file.
func readToken(path string) (string, error) {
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

// bearer presents a token with each RPC.
type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

// RequireTransportSecurity is false because newLink has seen to it.
func (bearer) RequireTransportSecurity() bool { return false }

// link is how to reach a plug-in.
type link struct {
	target  string
	options []grpc.DialOption
}

// newLink reads the files, but does not touch the network.
func newLink(address, tokenFile, caFile string) (*link, error) {
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	e, err := parseEndpoint(address)
	if err != nil {
		return nil, err
	}
	token, err := readToken(tokenFile)
	if err != nil {
		return nil, err
	}
	if !e.local && token == "" {
		return nil, fmt.Errorf("%.200q is neither loopback nor a Unix socket, so the link needs TLS and a token; "+
			"give the plug-in's token file, and a CA file unless the system trusts its certificate", address)
	}
	transport := insecure.NewCredentials()
	if !e.local || caFile != "" {
		config := &tls.Config{MinVersion: tls.VersionTLS12}
		if config.RootCAs, err = readRoots(caFile); err != nil {
			return nil, err
		}
		transport = credentials.NewTLS(config)
	}
	l := &link{target: "passthrough:///localhost", options: []grpc.DialOption{
		grpc.WithTransportCredentials(transport), grpc.WithContextDialer(e.dial),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window),
		grpc.WithDisableRetry(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)),
	}}
	if e.network == "tcp" {
		l.target = "passthrough:///" + strings.ReplaceAll(e.address, "%", "%25")
	}
	if token != "" {
		l.options = append(l.options, grpc.WithPerRPCCredentials(bearer(token)))
	}
	return l, nil
}

// readRoots returns nil, which stands for the system's roots, for no file.
func readRoots(path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	text, err := textfile.Read(path, 4<<20)
	if err != nil {
		return nil, fmt.Errorf("cannot read the plug-in's CA file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("%s holds no PEM certificate; give the certificate that signed the plug-in's", path)
	}
	return roots, nil
}

// stream is a session that has been welcomed. Each has a connection of its own:
// a new session is then never stuck on a dead socket, or in gRPC's backoff.
type stream struct {
	pb.PolicyService_SessionClient
	conn *grpc.ClientConn
	name string
	ctx  context.Context
	// abort ends the stream, with a cause that explain then reports.
	abort context.CancelCauseFunc
}

func (l *link) open(ctx context.Context, hello *pb.Hello) (*stream, error) {
	conn, err := grpc.NewClient(l.target, l.options...)
	if err != nil {
		return nil, err
	}
	s := &stream{conn: conn}
	s.ctx, s.abort = context.WithCancelCause(ctx)
	defer s.limit(welcomeTimeout, "no welcome").Stop()
	if err := s.greet(hello); err != nil {
		err = s.explain(err)
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stream) greet(hello *pb.Hello) (err error) {
	if s.PolicyService_SessionClient, err = pb.NewPolicyServiceClient(s.conn).Session(s.ctx); err != nil {
		return err
	}
	// If this fails, Recv has the cause.
	_ = s.Send(&pb.SessionRequest{Hello: hello})
	first, err := s.Recv()
	if err != nil {
		return err
	}
	if first.GetWelcome() == nil {
		return errors.New("the plug-in's first message holds no welcome")
	}
	s.name = printable(first.GetWelcome().GetName(), 80)
	return nil
}

// limit aborts the stream unless the timer is stopped in time.
func (s *stream) limit(d time.Duration, failure string) *time.Timer {
	return time.AfterFunc(d, func() { s.abort(fmt.Errorf("%s within %v", failure, d)) })
}

// explain turns the error that ended the stream into one fit to show.
func (s *stream) explain(err error) error {
	if cause := context.Cause(s.ctx); cause != nil {
		return cause
	}
	return explain(err)
}

func (s *stream) close() {
	s.abort(nil)
	s.conn.Close()
}

var errEnded = errors.New("the plug-in ended the session")

func explain(err error) error {
	if errors.Is(err, io.EOF) {
		return errEnded
	}
	s, ok := status.FromError(err)
	if !ok {
		return err
	}
	message := printable(s.Message(), 500)
	// gRPC wraps the one useful phrase of a failed connection in three layers.
	if _, cause, ok := strings.Cut(message, `connection error: desc = "`); ok {
		cause = strings.TrimPrefix(strings.TrimSuffix(cause, `"`), "transport: ")
		message = strings.TrimPrefix(cause, "Error while dialing: ")
		if strings.Contains(cause, "server preface") {
			message += " (if the plug-in uses TLS, give a CA file)"
		}
	}
	return fmt.Errorf("%s: %s", s.Code(), message)
}

// printable makes the other side's text safe for a terminal.
func printable(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, fmt.Sprintf("%.*s", limit, text))
}
