package plugin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	"github.com/dunlin-faas/dunlin/internal/sys/connlimit"
	"github.com/dunlin-faas/dunlin/internal/sys/reread"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// A stranger can make the server hold these for each connection. gRPC's own are
// 16 MiB and 32 KiB.
const maxHeaders, connBuffer = 16 << 10, 8 << 10

// Config sets up a [Server]. Address, Name and New are required.
type Config struct {
	// Address is host:port or unix:PATH.
	Address string
	// CertFile and KeyFile turn TLS on. TokenFile holds the bearer token that
	// nodes must present. All three are required beyond loopback, and are read again
	// when they change.
	CertFile, KeyFile, TokenFile string

	// Name is what the plug-in calls itself.
	Name string
	// New makes the policy for one node. The server never uses one policy from
	// two goroutines at once, and never lets its clock run backwards, even when
	// the node restarts. Of the optional interfaces only [scheduler.Learner] is
	// used: admission and sampling stay with the node's own policy.
	New func() (scheduler.Policy, error)
	// Seed and the node's ID fix the random source that its policy is given.
	Seed uint64

	// Export and Import, both or neither, convert what a policy has learned.
	// Import is always given a new policy.
	Export func(scheduler.Policy) ([]byte, error)
	Import func(p scheduler.Policy, state []byte) error
	// Load and Save, both or neither, keep exported state. Load returns nil for a
	// node that has none. While a node's state cannot be loaded and imported, the
	// node is refused and Save is not called for it. They may run at once for
	// different nodes. A node ID is the client's text, so not a safe file name.
	Load func(nodeID string) ([]byte, error)
	Save func(nodeID string, state []byte) error
	// SaveEvery is how often changed state is saved. Zero means 30 s.
	SaveEvery time.Duration

	// MaxNodes bounds the policies in memory. Zero means 1,024. To make room, the
	// node that has been away longest is saved and dropped. If all are connected,
	// a new one is refused.
	MaxNodes int
	// Log, if set, is told of nodes that come and go, and of any trouble.
	Log *zap.Logger
}

// Server serves a policy to nodes, each of which gets an instance of its own.
type Server struct {
	listener net.Listener
	grpc     *grpc.Server
	nodes    *nodes
}

// Listen checks the configuration and binds the address, replacing a Unix socket
// that nobody serves. The caller must then call [Server.Serve].
func Listen(config Config) (*Server, error) {
	e, options, err := config.check()
	if err != nil {
		return nil, err
	}
	listener, err := e.Listen()
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %.200q: %w", config.Address, err)
	}
	config.SaveEvery, config.MaxNodes = cmp.Or(config.SaveEvery, 30*time.Second), cmp.Or(config.MaxNodes, 1024)
	config.Log = cmp.Or(config.Log, zap.NewNop())
	// A node may have a session and a shadow, and be replacing both.
	s := &Server{seatedListener{listener, connlimit.New(4*config.MaxNodes + 16)}, grpc.NewServer(options...), newNodes(config)}
	pb.RegisterPolicyServiceServer(s.grpc, &service{nodes: s.nodes})
	serving := health.NewServer()
	serving.SetServingStatus(pb.PolicyService_ServiceDesc.ServiceName, grpc_health_v1.HealthCheckResponse_SERVING)
	grpc_health_v1.RegisterHealthServer(s.grpc, serving)
	return s, nil
}

// check reads the files, but does not touch the network.
func (c *Config) check() (e pluginwire.Endpoint, options []grpc.ServerOption, err error) {
	switch {
	case c.Name == "" || c.New == nil:
		return e, nil, errors.New("a plug-in needs Name and New")
	case (c.Export == nil) != (c.Import == nil), (c.Load == nil) != (c.Save == nil), c.Save != nil && c.Export == nil:
		return e, nil, errors.New("set Export with Import, and Load with Save; the last two need the first two")
	case c.SaveEvery < 0 || c.MaxNodes < 0 || c.MaxNodes > 1<<20:
		return e, nil, errors.New("neither SaveEvery nor MaxNodes may be negative, and MaxNodes is at most 1,048,576")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return e, nil, errors.New("TLS needs both a certificate file and a key file")
	}
	if e, err = pluginwire.ParseEndpoint(c.Address); err != nil {
		return e, nil, err
	}
	if !e.Local && (c.CertFile == "" || c.TokenFile == "") {
		return e, nil, fmt.Errorf("%.200q is neither loopback nor a Unix socket, so it needs TLS and a token; "+
			"give a certificate file, a key file and a token file, or listen on 127.0.0.1", c.Address)
	}
	options = []grpc.ServerOption{
		grpc.StaticStreamWindowSize(pluginwire.Window), grpc.StaticConnWindowSize(pluginwire.Window), grpc.MaxRecvMsgSize(pluginwire.MaxMessage),
		grpc.MaxConcurrentStreams(64), grpc.ConnectionTimeout(pluginwire.WelcomeTimeout), grpc.WaitForHandlers(true),
		grpc.MaxHeaderListSize(maxHeaders), grpc.ReadBufferSize(connBuffer), grpc.WriteBufferSize(connBuffer),
		grpc.StreamInterceptor(seatedStream), grpc.UnaryInterceptor(seatedUnary), grpc.ForceServerCodecV2(pluginwire.Codec()),
	}
	if c.CertFile != "" {
		config, err := reread.ServerTLS(c.CertFile, c.KeyFile, c.Log)
		if err != nil {
			return e, nil, fmt.Errorf("cannot use the certificate %s with the key %s: %w", c.CertFile, c.KeyFile, err)
		}
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	readToken := func() (string, error) { return pluginwire.ReadToken(c.TokenFile) }
	token, err := readToken()
	if token != "" {
		options = append(options, grpc.InTapHandle(requireToken(reread.New(token, readToken, c.Log, c.TokenFile))))
	}
	return e, options, err
}

// requireToken refuses an RPC before any of its messages is read.
func requireToken(token *reread.Value[string]) tap.ServerInHandle {
	return func(ctx context.Context, info *tap.Info) (context.Context, error) {
		if values := info.Header.Get("authorization"); len(values) == 1 {
			want := sha256.Sum256([]byte("Bearer " + token.Get()))
			if got := sha256.Sum256([]byte(values[0])); subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
				return ctx, nil
			}
		}
		return ctx, status.Error(codes.Unauthenticated, "the token is wrong or missing; use a copy of the plug-in's token file")
	}
}

// Address returns the bound address, in the form that a node's learner setting takes.
func (s *Server) Address() string {
	address := s.listener.Addr()
	if address.Network() == "unix" {
		return "unix:" + address.String()
	}
	return address.String()
}

// Serve serves until ctx ends. It then closes every session and the address,
// saves all changed state, and returns any error from that.
func (s *Server) Serve(ctx context.Context) error {
	served := make(chan error, 1)
	var serving sync.WaitGroup
	serving.Go(func() { served <- s.grpc.Serve(s.listener) })
	ticker := time.NewTicker(s.nodes.config.SaveEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if err := s.nodes.saveAll(); err != nil {
				s.nodes.config.Log.Error("cannot save learned state; trying again later", zap.Error(err))
			}
		case err := <-served:
			s.grpc.Stop()
			return errors.Join(err, s.nodes.saveAll())
		case <-ctx.Done():
			s.grpc.Stop()
			serving.Wait()
			return s.nodes.saveAll()
		}
	}
}
