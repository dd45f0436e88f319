package apps

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
)

// Events returns the latest events of all live nodes, oldest first. With an app
// it returns only that app's.
func (s *Service) Events(ctx context.Context, app string, limit int) ([]adminapi.Event, error) {
	who := scope.From(ctx)
	if err := who.CheckApp(app); app != "" && err != nil {
		return nil, err
	}
	if g := s.seen(ctx); app != "" && g.apps[app] == nil {
		return nil, notFound("app", app, g.names())
	}
	events := []adminapi.Event{}
	for _, a := range peers.AskEach(ctx, s.Peers, s.Peers.Members(), statusTimeout, func(ctx context.Context, node peers.Node) (*hostv1.EventsResponse, error) {
		return hostv1.NewHostServiceClient(node).Events(ctx, &hostv1.EventsRequest{})
	}) {
		for _, e := range a.Value.GetEvents() { // A node that does not answer has none to show.
			if (app == "" || e.GetApp() == app) && (!who.Limited() || e.GetApp() != "" && who.Covers(e.GetApp())) {
				events = append(events, adminapi.Event{
					Time: time.Unix(0, e.GetUnixNs()).UTC(), Node: a.Name, App: e.GetApp(), Function: e.GetFunction(), Kind: e.GetKind(), Message: e.GetMessage(),
					Cause: e.GetCause(), Author: e.GetAuthor(),
				})
			}
		}
	}
	slices.SortStableFunc(events, func(a, b adminapi.Event) int { return a.Time.Compare(b.Time) })
	return events[max(0, len(events)-limit):], nil
}

// LogSources returns the functions that a name stands for: an app's, or else
// itself, be it deployed or in some node's configuration.
func (s *Service) LogSources(ctx context.Context, name string) (functions []string, err error) {
	g := s.seen(ctx)
	if a := g.apps[name]; a != nil && len(a.hashes) > 0 {
		return slices.Sorted(maps.Keys(a.hashes)), nil
	}
	if err := s.CheckFunction(ctx, name); err != nil {
		return nil, err
	}
	known := slices.Concat(g.names(), slices.Collect(maps.Keys(g.functions)))
	if !slices.Contains(known, name) && !scope.From(ctx).Limited() {
		for _, n := range s.assess(ctx).nodes {
			known = append(known, n.status.GetConfigured()...)
		}
	}
	if !slices.Contains(known, name) {
		return nil, notFound("app or function", name, known)
	}
	return []string{name}, nil
}

// Logs gives emit the last tail lines of all nodes in order of time, or all that
// are kept if tail is negative. With follow it then gives new lines until ctx
// ends or emit fails, also from nodes that join meanwhile.
func (s *Service) Logs(ctx context.Context, functions []string, tail int, follow bool, emit func([]adminapi.LogLine) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	// Each reader sends one batch at least, and an empty one when it ends.
	type batch struct {
		node  string
		lines []adminapi.LogLine
		ended bool
	}
	batches := make(chan batch)
	send := func(b batch) {
		select {
		case batches <- b:
		case <-ctx.Done():
		}
	}
	// A stream that is opened again starts with lines that have been shown: those up
	// to shown. Within a stream, the lines of two functions may come out of order.
	reading, latest, shown := map[string]bool{}, map[string]time.Time{}, map[string]time.Time{}
	listen := func(tail int) {
		for _, m := range s.Peers.Members() {
			if reading[m.ID] {
				continue
			}
			reading[m.ID], shown[m.ID] = true, latest[m.ID]
			readers.Go(func() {
				request := &hostv1.LogsRequest{Functions: functions, Tail: int32(tail), Follow: follow}
				s.readLogs(ctx, m, request, func(lines []adminapi.LogLine) { send(batch{node: m.ID, lines: lines}) })
				send(batch{node: m.ID, ended: true})
			})
		}
	}
	take := func(b batch) []adminapi.LogLine {
		if b.ended {
			delete(reading, b.node)
		}
		lines := slices.DeleteFunc(b.lines, func(l adminapi.LogLine) bool {
			// A name may pass to another app while it is followed.
			return !l.Time.After(shown[b.node]) || s.CheckFunction(ctx, l.Function) != nil
		})
		for _, l := range lines {
			if l.Time.After(latest[b.node]) {
				latest[b.node] = l.Time
			}
		}
		return lines
	}

	listen(tail)
	var earlier []adminapi.LogLine
	for awaited, limit := maps.Clone(reading), time.After(statusTimeout); len(awaited) > 0; {
		select {
		case b := <-batches:
			earlier = append(earlier, take(b)...)
			delete(awaited, b.node)
		case <-limit:
			clear(awaited)
		}
	}
	if byTime(earlier); tail >= 0 {
		earlier = earlier[max(0, len(earlier)-tail):]
	}
	err := emit(earlier)
	for rescan := time.Tick(lookAgain); err == nil && follow; {
		select {
		case b := <-batches:
			err = emit(byTime(take(b)))
		case <-rescan:
			listen(-1)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func byTime(lines []adminapi.LogLine) []adminapi.LogLine {
	slices.SortStableFunc(lines, func(a, b adminapi.LogLine) int { return a.Time.Compare(b.Time) })
	return lines
}

// readLogs returns when the node's stream ends, for whatever reason.
func (s *Service) readLogs(ctx context.Context, m discovery.Member, request *hostv1.LogsRequest, got func([]adminapi.LogLine)) {
	conn := s.Peers.Conn(m.ID)
	if conn == nil {
		return
	}
	stream, err := hostv1.NewHostServiceClient(conn).Logs(ctx, request)
	for err == nil {
		var answer *hostv1.LogsResponse
		if answer, err = stream.Recv(); err != nil {
			return
		}
		lines := make([]adminapi.LogLine, len(answer.GetLines()))
		for i, l := range answer.GetLines() {
			lines[i] = adminapi.LogLine{Time: time.Unix(0, l.GetUnixNs()).UTC(), Node: m.Name, Function: l.GetFunction(), Stream: l.GetStream(), Text: l.GetText()}
		}
		got(lines)
	}
}
