package pluginclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// DefaultTimeout is how long a choice is waited for, unless configured.
const DefaultTimeout = 10 * time.Millisecond

const (
	redialDelay = 200 * time.Millisecond
	// flushDelay is how long an outcome waits for a request to travel with.
	flushDelay = 5 * time.Millisecond
	// maxGather is the longest that requests wait for the answer to the batch before
	// theirs, or a tenth of the timeout if that is less. A batch costs both ends far
	// more than a request in it does.
	maxGather = time.Millisecond
	// closeTimeout keeps a hung plug-in from holding up a node's exit.
	closeTimeout = 500 * time.Millisecond
	// maxBatch, in bytes, stays clear of the 4 MiB that a stock server accepts.
	maxBatch   = 2 << 20
	maxPending = 1 << 14
)

// Why a query got no choice. Test for them with [errors.Is].
var (
	ErrLate    = errors.New("the plug-in did not answer in time")
	ErrDown    = errors.New("the plug-in is not available")
	ErrInvalid = pluginwire.ErrInvalid
)

// Config sets up a [Client]. Address and NodeID are required.
type Config struct {
	// Address is host:port or unix:PATH.
	Address string
	// TokenFile holds the bearer token, which is required beyond loopback.
	TokenFile string
	// CAFile holds PEM certificates to trust in place of the system's. Setting it
	// turns TLS on for loopback and Unix sockets too.
	CAFile string

	NodeID, NodeName string
	// Types are the node's task types, as in [scheduler.Config].
	Types []scheduler.TaskType
	// Shadow tells the plug-in that its choices are not obeyed.
	Shadow bool

	// Timeout bounds each query, from [Client.Prepare] on. Zero means
	// [DefaultTimeout], or a minute with Lossless.
	Timeout time.Duration
	// Lossless suits a simulation, where a repeatable run matters and time does
	// not. Prepare and Report wait for room, up to Timeout, instead of giving up,
	// a slow plug-in is still asked, and Close reports any lost event.
	Lossless bool
	// Log, if set, is told when the plug-in comes, goes or misbehaves.
	Log *zap.Logger
}

// Status describes a client's link to its plug-in.
type Status struct {
	Connected bool
	// Slow is set while the plug-in is asked only now and then, after several
	// late answers in a row.
	Slow bool
	// Name is what the plug-in last called itself.
	Name string
	// LastError is the latest trouble, which may since have passed, or "".
	LastError string
	// Dropped counts the outcomes that were never sent.
	Dropped uint64
}

// Client asks a plug-in on behalf of one node, and reconnects until it is
// closed. It is safe for concurrent use. The plug-in sees requests and outcomes
// in the order of the calls to Prepare and Report.
type Client struct {
	link     *link
	hello    *pb.Hello
	timeout  time.Duration
	lossless bool
	log      *zap.Logger
	epoch    time.Time

	stop    context.CancelFunc
	workers sync.WaitGroup
	wake    periodic.Signal // for the sender
	flush   *time.Timer
	gather  *time.Timer
	expiry  *time.Timer

	mu sync.Mutex
	// changed is signalled when the stream comes or goes, and when room is made.
	changed sync.Cond
	stream  *stream // nil while down
	closed  bool
	unsent  pluginwire.Batch
	// requests and outcomes count what is in unsent.
	requests, outcomes uint64
	// asking is set from when requests are sent until the plug-in says anything.
	asking  bool
	pending pending
	health  health
	// These are set while their timers run.
	flushing, expiring bool

	name    string
	lastErr error
	dropped uint64
	// broke is why a session first ended other than by a clean Close.
	broke error
	// warned is when an invalid choice was last logged.
	warned time.Time
}

// Dial returns a client that connects in the background. It fails only for a
// bad configuration.
func Dial(config Config) (*Client, error) {
	if err := pluginwire.CheckNodeID(config.NodeID); err != nil {
		return nil, err
	}
	if config.Timeout < 0 {
		return nil, fmt.Errorf("the plug-in's timeout is %v; it must be positive", config.Timeout)
	}
	link, err := newLink(config.Address, config.TokenFile, config.CAFile)
	if err != nil {
		return nil, err
	}
	if config.Lossless {
		config.Timeout = cmp.Or(config.Timeout, time.Minute)
	}
	c := &Client{
		link: link, hello: pluginwire.Hello(config.NodeID, config.NodeName, config.Types, rand.Uint64()),
		timeout: cmp.Or(config.Timeout, DefaultTimeout), lossless: config.Lossless,
		log:   cmp.Or(config.Log, zap.NewNop()).With(zap.String("plugin_address", config.Address)),
		epoch: time.Now(), wake: make(chan struct{}, 1),
		flush: time.NewTimer(0), gather: time.NewTimer(0), expiry: time.NewTimer(0),
		pending: pending{byID: map[uint64]*Query{}},
	}
	c.hello.Shadow, c.changed.L = config.Shadow, &c.mu
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.workers.Go(func() { c.connect(ctx) })
	c.workers.Go(func() { c.watch(ctx) })
	return c, nil
}

// Status describes the link now.
func (c *Client) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := Status{Connected: c.stream != nil, Slow: c.stream != nil && c.health.slow(), Name: c.name, Dropped: c.dropped}
	if c.lastErr != nil {
		s.LastError = c.lastErr.Error()
	}
	return s
}

// WaitConnected returns once the plug-in has welcomed the node. If ctx ends
// first, the error wraps [ErrDown] and gives the cause.
func (c *Client) WaitConnected(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changed.Broadcast()
	})()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.stream == nil {
		if c.closed || ctx.Err() != nil {
			return c.down()
		}
		c.changed.Wait()
	}
	return nil
}

// down needs c.mu.
func (c *Client) down() error {
	switch {
	case c.closed:
		return fmt.Errorf("%w: the client is closed", ErrDown)
	case c.lastErr == nil:
		return fmt.Errorf("%w: it has not welcomed the node yet", ErrDown)
	}
	return fmt.Errorf("%w: %s", ErrDown, c.lastErr.Error())
}

// Report tells the plug-in how a call ended. It copies the outcome and does not
// block: if the plug-in is down or far behind, the outcome is dropped and
// counted.
func (c *Client) Report(o *scheduler.Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.makeRoom(false) {
		c.dropped++
		return
	}
	c.unsent = c.unsent.Outcome(o)
	c.outcomes++
	if !c.flushing {
		c.flushing = true
		c.flush.Reset(flushDelay)
	}
}

// makeRoom reports whether an event can be sent. It needs c.mu.
func (c *Client) makeRoom(request bool) bool {
	s := c.stream
	if s == nil || c.closed {
		return false
	}
	full := func() bool { return len(c.unsent) >= maxBatch || request && len(c.pending.byID) >= maxPending }
	if c.lossless && full() {
		defer s.limit(c.timeout, "the plug-in did not catch up").Stop()
		for c.stream == s && full() {
			c.wake.Raise()
			c.changed.Wait()
		}
	}
	return c.stream == s && !c.closed && !full()
}

// Export returns what the plug-in has learned for this node. If it keeps no
// state, the error wraps [errors.ErrUnsupported].
func (c *Client) Export(ctx context.Context) ([]byte, error) {
	service, err := c.service()
	if err != nil {
		return nil, err
	}
	reply, err := service.Export(ctx, &pb.ExportRequest{NodeId: c.hello.GetNodeId()})
	return reply.GetState(), stateError("export", err)
}

// Import replaces what the plug-in has learned for this node. Its errors are as
// for [Client.Export].
func (c *Client) Import(ctx context.Context, state []byte) error {
	service, err := c.service()
	if err != nil {
		return err
	}
	_, err = service.Import(ctx, &pb.ImportRequest{NodeId: c.hello.GetNodeId(), State: state})
	return stateError("import", err)
}

func (c *Client) service() (pb.PolicyServiceClient, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stream == nil {
		return nil, c.down()
	}
	return pb.NewPolicyServiceClient(c.stream.conn), nil
}

func stateError(verb string, err error) error {
	switch status.Code(err) {
	case codes.OK:
		return nil
	case codes.Unimplemented:
		return fmt.Errorf("the plug-in does not %s learned state: %w", verb, errors.ErrUnsupported)
	}
	return fmt.Errorf("the plug-in could not %s its state: %w", verb, explain(err))
}

// Close sends what is left, and gives the plug-in half a second to finish with
// it, or Timeout with Lossless. Queries still open then end with [ErrDown]. Only
// a lossless client returns an error: that some event may not have arrived.
func (c *Client) Close() error {
	c.mu.Lock()
	c.closed = true
	c.changed.Broadcast()
	if s := c.stream; s != nil {
		grace := closeTimeout
		if c.lossless {
			grace = c.timeout
		}
		defer s.limit(grace, "the plug-in did not end the session").Stop()
		c.wake.Raise()
		for c.stream == s {
			c.changed.Wait()
		}
	}
	broke, dropped := c.broke, c.dropped
	c.mu.Unlock()
	c.stop()
	c.workers.Wait()
	switch {
	case c.lossless && broke != nil:
		return fmt.Errorf("the plug-in may have missed events: %w", broke)
	case c.lossless && dropped > 0:
		return fmt.Errorf("the plug-in missed %d outcomes while it was not connected", dropped)
	}
	return nil
}
