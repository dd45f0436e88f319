package apps

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/testing/fakecluster"
)

// printer has a line for each of some times, and sends each in a message of its own.
// A follower gets one more, and then its stream breaks.
type printer struct {
	hostv1.UnimplementedHostServiceServer
	times []int64
}

func (p printer) Logs(r *hostv1.LogsRequest, stream grpc.ServerStreamingServer[hostv1.LogsResponse]) error {
	times := slices.DeleteFunc(slices.Clone(p.times), func(at int64) bool { return at < r.GetSinceUnixNs() })
	earlier := len(times)
	if r.GetFollow() {
		times = append(times, max(r.GetSinceUnixNs(), 100))
	}
	for i, at := range times {
		line := &hostv1.LogLine{UnixNs: at, Text: strconv.FormatInt(at, 10)}
		if err := stream.Send(&hostv1.LogsResponse{Lines: []*hostv1.LogLine{line}, More: i < earlier-1, Remaining: int64(earlier - 1)}); err != nil {
			return err
		}
	}
	return nil
}

func TestNodesLinesAreMerged(t *testing.T) {
	var cluster fakecluster.Cluster
	var s Service
	for name, times := range map[string][]int64{"a": {1, 4, 5}, "b": {2, 3, 6}, "silent": nil} {
		n := cluster.Node(name)
		if times != nil {
			hostv1.RegisterHostServiceServer(n, printer{times: times})
		}
		n.Join(t)
		s.Peers = n
	}
	const missing = "this node's lines are missing, as it did not answer (Unimplemented)"
	enough := errors.New("enough")
	for want, c := range map[string]struct {
		node string
		adminapi.LogQuery
	}{
		"1 2 3 4 5 6 " + missing: {"", adminapi.LogQuery{Tail: -1}},
		"3 4 5 6 " + missing:     {"", adminapi.LogQuery{Tail: 4}},
		"2 3 6":                  {"b", adminapi.LogQuery{Tail: 9}},
		"5 100 101":              {"a", adminapi.LogQuery{Tail: 1, Follow: true}},
	} {
		var texts []string
		err := s.Logs(context.Background(), LogSource{App: "shop", Node: c.node}, c.LogQuery, func(lines []adminapi.LogLine) error {
			for _, l := range lines {
				if texts = append(texts, l.Text); l.Text == "101" {
					return enough
				}
			}
			return nil
		})
		if got := strings.Join(texts, " "); got != want || err != nil && !errors.Is(err, enough) {
			t.Errorf("got %q and %v; want %q", got, err, want)
		}
	}
}
