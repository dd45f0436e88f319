package placement

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"
)

func TestOwnerSpreadsAppsAndMovesOnlyThoseOfALostNode(t *testing.T) {
	nodes := []string{"a", "b", "c", "d"}
	owned := map[string]int{}
	for i := range 2000 {
		app := fmt.Sprint("app", i)
		owner := Owner(app, nodes)
		owned[owner]++
		if after := Owner(app, []string{"c", "b", "a"}); owner != "d" && after != owner {
			t.Fatalf("%s moved from %s to %s", app, owner, after)
		}
	}
	for _, id := range nodes {
		if owned[id] < 400 || owned[id] > 600 {
			t.Errorf("uneven shares: %v", owned)
		}
	}
	if got := Owner("app", nil); got != "" {
		t.Errorf("owner without nodes: %q", got)
	}
}

func TestOwnerIsTheSameInEveryVersion(t *testing.T) {
	var got string
	for i := range 12 {
		got += Owner(fmt.Sprint("app", i), []string{"a", "b", "c", "d"})
	}
	if want := "abbccccdbdbc"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLedger(t *testing.T) {
	l := NewLedger(100)
	expect := func(what string, err, wantErr error, free int64) {
		t.Helper()
		if !errors.Is(err, wantErr) || l.Free() != free {
			t.Fatalf("%s: got %v and %d free, want %v and %d", what, err, l.Free(), wantErr, free)
		}
	}
	expect("exact fit", l.Reserve("a", 100), ErrNoRoom, 100)
	expect("first", l.Reserve("a", 60), nil, 40)
	expect("repeat", l.Reserve("a", 60), nil, 40)
	expect("grow too far", l.Reserve("a", 100), ErrNoRoom, 40)
	expect("grow", l.Reserve("a", 70), nil, 30)
	l.Measure("a", 10)
	expect("measured below declared", nil, nil, 30)
	l.Measure("a", 120)
	expect("repeat while overdrawn", l.Reserve("a", 70), nil, -20)
	expect("new while overdrawn", l.Reserve("b", 0), ErrNoRoom, -20)
	if got := l.Charged("a"); got != 120 {
		t.Errorf("charged %d, want 120", got)
	}
	l.Release("a")
	l.Release("a")
	l.Measure("a", 50)
	expect("released", nil, nil, 100)
	if l.Reserve("c", -1) == nil {
		t.Error("a negative reservation was accepted")
	}
}

func TestScaler(t *testing.T) {
	type step struct {
		second int
		sample Sample
		want   int
	}
	busy := func(n float64) Sample { return Sample{InFlight: n} }
	cases := []struct {
		name         string
		present, min int
		steps        []step
	}{
		{"up at once, to the maximum", 0, 0, []step{{1, busy(0), 0}, {2, busy(4), 2}, {3, busy(4.1), 3}, {4, busy(1e300), 5}}},
		{"rejections are demand", 1, 0, []step{{1, Sample{InFlight: 2, Rejected: 4}, 3}}},
		{"down to the peak of the idle time", 0, 0, []step{{0, busy(8), 4}, {5, busy(4), 4}, {9, busy(1), 4}, {10, busy(1), 2}, {15, busy(1), 1}}},
		{"any call keeps it warm", 1, 0, []step{{9, Sample{Calls: 1}, 1}, {18, Sample{}, 1}, {19, Sample{}, 0}}},
		{"a new owner waits", 3, 0, []step{{0, Sample{}, 3}, {9, Sample{}, 3}, {10, Sample{}, 0}}},
		{"never below the minimum", 0, 2, []step{{0, Sample{}, 2}, {60, Sample{}, 2}}},
		{"bad samples hold", 3, 0, []step{{20, busy(math.NaN()), 3}, {40, busy(-1), 3}, {49, Sample{}, 3}, {50, Sample{}, 0}}},
		{"a clock that steps back", 0, 0, []step{{100, Sample{}, 0}, {0, busy(1), 1}, {101, Sample{}, 1}}},
	}
	for _, c := range cases {
		start := time.Unix(1000, 0)
		s := NewScaler(start, c.present)
		var got, want []int
		for _, st := range c.steps {
			now := start.Add(time.Duration(st.second) * time.Second)
			got = append(got, s.Observe(now, st.sample, Scaling{Target: 2, Min: c.min, Max: 5, Idle: 10 * time.Second}))
			want = append(want, st.want)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", c.name, got, want)
		}
	}
}
