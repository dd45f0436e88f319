package placement

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// machine is one node with clients that each wait for their answer. Calls take 20 ms.
type machine struct {
	clients, cores float64
	// An instance takes limit calls at once, unless 0. It works on up to threads of them,
	// and all instances together on up to shared. Each of those uses so much of a core.
	limit                     int
	threads, shared, appetite float64
}

func (m machine) sample(instances int) Sample {
	n := float64(instances)
	working := min(m.clients, m.threads*n, m.shared, m.cores/m.appetite)
	used := working * m.appetite
	return Sample{
		InFlight: m.clients, Calls: 1, Answered: int(working * 50), IdleCores: []float64{m.cores - used},
		Loads: slices.Repeat([]Load{{InFlight: m.clients / n, Cores: used / n, Limit: m.limit}}, instances),
	}
}

// follow returns the counts that the scaler goes through in that many seconds, and its reasons.
func (m machine) follow(s *Scaler, from, seconds, instances int) (counts []int, reasons string) {
	counts = []int{instances}
	for second := range seconds {
		instances = s.Observe(time.Unix(int64(from+second), 0), m.sample(instances), Scaling{Target: 4, Nodes: 1, Min: 1, Max: 8, Idle: time.Minute})
		counts, reasons = append(counts, instances), reasons+s.Reason()
	}
	return slices.Compact(counts), reasons
}

func TestInstancesAreAddedOnlyWhereTheyHelp(t *testing.T) {
	const many = 1000
	for name, c := range map[string]struct {
		machine
		want []int
		says string
	}{
		"one thread on two cores":      {machine{16, 2, 1, 1, many, 1}, []int{1, 2}, "cores are free"},
		"one thread and no limit":      {machine{16, 6, 0, 1, many, 1}, []int{1, 2, 4, 6}, "cores are free"},
		"one worker that waits":        {machine{3, 1, 1, 1, many, 0.01}, []int{1, 2, 3}, "cores are free"},
		"one client":                   {machine{1, 8, 1, 1, many, 1}, []int{1}, ""},
		"full cores":                   {machine{16, 1, 1, 1, many, 1}, []int{1}, ""},
		"threads that fill the cores":  {machine{16, 4, 0, many, many, 1}, []int{1}, ""},
		"nothing holds it back":        {machine{100, 8, 0, many, many, 0.001}, []int{1}, ""},
		"a shared database":            {machine{16, 8, 4, many, 4, 0.01}, []int{1, 2, 1, 2, 1}, "the next try is in 1m0s"},
		"workers, and then a database": {machine{32, 8, 2, 2, 4, 0.01}, []int{1, 2, 4, 2, 4, 2}, "the bottleneck is elsewhere"},
	} {
		got, reasons := c.follow(NewScaler(time.Unix(0, 0), 1), 0, 90, 1)
		if !slices.Equal(got, c.want) || !strings.Contains(reasons, c.says) || c.says == "" && reasons != "" {
			t.Errorf("%s: it had %v instances, want %v; the reasons are %q", name, got, c.want, reasons)
		}
	}
}

func TestAddedInstancesLastAsLongAsTheNeed(t *testing.T) {
	s, busy := NewScaler(time.Unix(0, 0), 1), machine{16, 4, 1, 1, 1000, 1}
	calm := busy
	calm.clients = 1
	for i, c := range []struct {
		machine
		want []int
	}{{busy, []int{1, 2, 4}}, {calm, []int{4, 2}}, {machine{0.5, 4, 1, 1, 1000, 1}, []int{2, 1}}, {busy, []int{1, 2, 4}}} {
		if got, _ := c.follow(s, 200*i, 200, c.want[0]); !slices.Equal(got, c.want) {
			t.Errorf("in phase %d it had %v instances, want %v", i, got, c.want)
		}
	}
}

func TestCallsInFlightAloneAskForOneInstanceANode(t *testing.T) {
	if got := NewScaler(time.Unix(0, 0), 1).Observe(time.Unix(1, 0), Sample{InFlight: 100}, Scaling{Target: 4, Nodes: 3, Max: 8}); got != 3 {
		t.Errorf("%d are wanted on three nodes", got)
	}
}
