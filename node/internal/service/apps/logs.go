package apps

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/storage/logstore"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
)

// logBatch is how many earlier lines are passed on at a time.
const logBatch = 1000

// LogSource is whose output is wanted. One of App and Function may be empty, for any.
type LogSource struct {
	App, Function string
	// Node, if set, is the name of the only node to ask.
	Node string
}

// FindLogs returns what a name stands for: an app, even a killed one, or a function that
// is configured on some node, or is or was deployed.
func (s *Service) FindLogs(ctx context.Context, name string) (LogSource, error) {
	g := s.seen(ctx)
	if a := g.apps[name]; a != nil && len(a.hashes) > 0 {
		return LogSource{App: name}, nil
	}
	forbidden := s.CheckFunction(ctx, name)
	known := slices.Collect(maps.Keys(g.functions))
	if !slices.Contains(known, name) && !scope.From(ctx).Limited() {
		for _, n := range s.assess(ctx).nodes {
			known = append(known, n.status.GetConfigured()...)
		}
	}
	switch {
	case !slices.Contains(known, name) && g.apps[name] != nil:
		return LogSource{App: name}, nil
	case forbidden != nil:
		return LogSource{}, forbidden
	case !slices.Contains(known, name) && g.holderOf(name) == "":
		return LogSource{}, notFound("app or function", name, append(g.names(), known...))
	}
	return s.FunctionLogs(ctx, name), nil
}

// FunctionLogs is for a function that the request may see. A name can pass from one app to
// another, so a token for some apps gets only what it printed in its present one.
func (s *Service) FunctionLogs(ctx context.Context, name string) LogSource {
	source := LogSource{Function: name}
	if scope.From(ctx).Limited() {
		source.App = cmp.Or(s.seen(ctx).holderOf(name), name)
	}
	return source
}

// Logs gives emit the earlier lines of all nodes in order of time, in one batch at least.
// To follow, it then gives new lines until ctx ends or emit fails, also from nodes that
// join or come back meanwhile. It holds one message of each node at a time.
func (s *Service) Logs(ctx context.Context, source LogSource, q adminapi.LogQuery, emit func([]adminapi.LogLine) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	members := func() []discovery.Member {
		return slices.DeleteFunc(slices.Clone(s.Peers.Members()), func(m discovery.Member) bool { return source.Node != "" && m.Name != source.Node })
	}
	began, feeds := time.Now(), map[string]*logFeed{}
	var ordered []*logFeed
	for _, m := range members() {
		f := &logFeed{node: m}
		feeds[m.ID], ordered = f, append(ordered, f)
		readers.Go(func() { f.open(ctx, s.Peers, source, q) })
	}
	readers.Wait()
	if err := emitEarlier(ordered, source, q.Tail, emit); err != nil || !q.Follow {
		return err
	}

	news, ended := make(chan []adminapi.LogLine), make(chan *logFeed)
	follow := func(f *logFeed) {
		for f.err == nil {
			select {
			case news <- f.lines:
				f.receive()
			case <-ctx.Done():
				return
			}
		}
		select {
		case ended <- f:
		case <-ctx.Done():
		}
	}
	for _, f := range ordered {
		f.lines = nil
		readers.Go(func() { follow(f) })
	}
	for rescan := time.Tick(lookAgain); ; {
		select {
		case lines := <-news:
			if err := emit(lines); err != nil {
				return err
			}
		case f := <-ended:
			f.idle = true
		case <-rescan:
			for _, m := range members() {
				last := cmp.Or(feeds[m.ID], &logFeed{idle: true})
				if !last.idle {
					continue
				}
				f, rest := &logFeed{node: m, latest: last.latest}, q
				feeds[m.ID], rest.Tail = f, -1
				if since := cmp.Or(last.latest, began).Add(time.Nanosecond); since.After(q.Since) {
					rest.Since = since
				}
				readers.Go(func() {
					f.open(ctx, s.Peers, source, rest)
					follow(f)
				})
			}
		case <-ctx.Done():
			return nil
		}
	}
}

// emitEarlier merges the nodes' earlier lines, less those before the tail. Then it names
// the nodes whose lines are missing.
func emitEarlier(feeds []*logFeed, source LogSource, tail int, emit func([]adminapi.LogLine) error) error {
	var each []iter.Seq[adminapi.LogLine]
	surplus := -int64(tail)
	for _, f := range feeds {
		each, surplus = append(each, f.earlier), surplus+int64(len(f.lines))+f.remaining
	}
	var batch []adminapi.LogLine
	for line := range logstore.Merge(each, func(l adminapi.LogLine) time.Time { return l.Time }) {
		if surplus--; tail >= 0 && surplus >= 0 {
			continue
		}
		if batch = append(batch, line); len(batch) == logBatch {
			if err := emit(batch); err != nil {
				return err
			}
			batch = nil
		}
	}
	for _, f := range feeds {
		if f.err != nil {
			batch = append(batch, adminapi.LogLine{
				Time: time.Now().UTC(), Node: f.node.Name, Function: cmp.Or(source.Function, source.App), Stream: logstore.NoteKind,
				Text: fmt.Sprintf("this node's lines are missing, as it did not answer (%s)", status.Code(f.err)),
			})
		}
	}
	return emit(batch)
}

// logFeed is one node's stream of lines.
type logFeed struct {
	node   discovery.Member
	stream hostv1.HostService_LogsClient
	// These are of the last message.
	lines     []adminapi.LogLine
	more      bool
	remaining int64
	err       error
	// latest is the time of the newest line so far.
	latest time.Time
	// idle is set once nothing reads the feed any more.
	idle bool
}

// open receives the first message. A node must show soon that it is there, and then has as
// long as it needs to read its disk.
func (f *logFeed) open(ctx context.Context, nodes peers.Nodes, source LogSource, q adminapi.LogQuery) {
	conn := nodes.Conn(f.node.ID)
	if conn == nil {
		f.err = peers.ErrLeft
		return
	}
	request := &hostv1.LogsRequest{
		App: source.App, Tail: int32(min(q.Tail, math.MaxInt32)), Follow: q.Follow, Crashes: q.Crashes,
		SinceUnixNs: unixNs(q.Since), UntilUnixNs: unixNs(q.Until),
	}
	if source.Function != "" {
		request.Functions = []string{source.Function}
	}
	ctx, cancel := context.WithCancel(ctx)
	patience := time.AfterFunc(statusTimeout, cancel)
	if f.stream, f.err = hostv1.NewHostServiceClient(conn).Logs(ctx, request); f.err == nil {
		_, f.err = f.stream.Header()
	}
	if patience.Stop(); f.err == nil {
		f.receive()
	}
	if f.err != nil {
		cancel()
	}
}

func (f *logFeed) receive() {
	var message *hostv1.LogsResponse
	message, f.err = f.stream.Recv()
	f.lines, f.more, f.remaining = make([]adminapi.LogLine, len(message.GetLines())), message.GetMore(), message.GetRemaining()
	for i, l := range message.GetLines() {
		f.lines[i] = adminapi.LogLine{
			Time: time.Unix(0, l.GetUnixNs()).UTC(), Node: f.node.Name, Function: l.GetFunction(), Instance: l.GetInstance(), Stream: l.GetStream(), Text: l.GetText(),
		}
		if f.lines[i].Time.After(f.latest) {
			f.latest = f.lines[i].Time
		}
	}
}

// earlier gives the lines from before the request, beginning with the message in hand.
func (f *logFeed) earlier(yield func(adminapi.LogLine) bool) {
	for ; ; f.receive() {
		for _, line := range f.lines {
			if !yield(line) {
				return
			}
		}
		if !f.more {
			return
		}
	}
}
