package workload

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// Services is a workload of functions as people write them: they compute, wait, stream,
// call each other, and serve from pools. docs/benchmarks.md describes the keys.
type Services struct {
	Nodes int `json:"nodes"`
	// Entry is each node's share of the calls. They are even without it.
	Entry     []float64 `json:"entry"`
	Functions []Service `json:"functions"`
}

// Service is one function. Rates and WaitMS are steps, spread evenly over the run, and
// Workers and TunedMaxConn go round the nodes.
type Service struct {
	Name       string    `json:"name"`
	Server     string    `json:"server"`
	Rates      []float64 `json:"rates"`
	DeadlineMS float64   `json:"deadline_ms"`
	NoSLA      bool      `json:"no_sla"`
	CPUMS      float64   `json:"cpu_ms"`
	WaitMS     []float64 `json:"wait_ms"`
	CV         float64   `json:"cv"`
	Workers    []int     `json:"workers"`
	Calls      []string  `json:"calls"`
	StreamS    int       `json:"stream_s"`
	// Only a tuned baseline is told these.
	TunedMaxConn []int `json:"tuned_maxconn"`
	TunedQueueMS int   `json:"tuned_queue_ms"`
}

// ParseServices reads one of the project's own workloads.
func ParseServices(text []byte) (*Services, error) {
	var s Services
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&s); err != nil {
		return nil, err
	}
	if s.Nodes < 1 || len(s.Entry) > s.Nodes {
		return nil, errors.New("a workload needs nodes, and no more shares in entry than that")
	}
	for _, f := range s.Functions {
		for _, name := range f.Calls {
			if s.index(name) < 0 {
				return nil, fmt.Errorf("%s calls %s, which is not among the functions", f.Name, name)
			}
		}
	}
	return &s, nil
}

func (s *Services) index(name string) int {
	return slices.IndexFunc(s.Functions, func(f Service) bool { return f.Name == name })
}

// Scaled returns the same services at that multiple of their rates.
func (s Services) Scaled(factor float64) *Services {
	s.Functions = slices.Clone(s.Functions)
	for i, f := range s.Functions {
		s.Functions[i].Rates = nil
		for _, rate := range f.Rates {
			s.Functions[i].Rates = append(s.Functions[i].Rates, rate*factor)
		}
	}
	return &s
}

// OnNode returns a node's value from a list that goes round the nodes, or 0 if it is empty.
func OnNode(values []int, node int) int {
	if len(values) == 0 {
		return 0
	}
	return values[node%len(values)]
}

func stepAt(steps []float64, fraction float64) float64 {
	if len(steps) == 0 {
		return 0
	}
	return steps[int(fraction*float64(len(steps)))]
}

// Target is NAME?QUERY for a call, as `dunlin sample service` takes it.
func (s *Services) Target(a Arrival) string {
	ms := func(d time.Duration) string { return strconv.FormatFloat(d.Seconds()*1000, 'f', 3, 64) }
	return s.Functions[a.Function].Name + "?cpu=" + ms(a.CPU) + "&wait=" + ms(a.Work-a.CPU)
}

// Flags are those of `dunlin sample service` for a function on one node.
func (s *Services) Flags(f Service, node int) []string {
	flags := []string{"--workers", strconv.Itoa(OnNode(f.Workers, node)), "--stream", strconv.Itoa(f.StreamS) + "s"}
	for _, name := range f.Calls {
		i := s.index(name)
		flags = append(flags, "--call", s.Target(s.Functions[i].call(i, 0, 1)))
	}
	return flags
}

// SLA is what a node is told of the function's deadline, which may be nothing.
func (f Service) SLA() time.Duration {
	if f.NoSLA {
		return 0
	}
	return fromMillis(f.DeadlineMS)
}

// call is one of that size, relative to the mean, at that fraction of the run.
func (f Service) call(index int, fraction, size float64) Arrival {
	cpu, wait := fromMillis(f.CPUMS*size), fromMillis(stepAt(f.WaitMS, fraction)*size)
	return Arrival{Function: index, Type: index, CPU: cpu, Work: max(1, cpu+wait), Deadline: fromMillis(f.DeadlineMS)}
}

// Workload plays the services over that long. Each function is a task type of its own.
func (s *Services) Workload(name string, duration time.Duration) *Workload {
	w := &Workload{Name: name, Duration: duration, Nodes: slices.Repeat([]Node{{Speed: 1}}, s.Nodes)}
	for _, f := range s.Functions {
		w.Functions, w.Types = append(w.Functions, f.Name), append(w.Types, Type{Name: f.Name, Deadline: fromMillis(f.DeadlineMS), Weight: 1})
	}
	w.arrivals = func(seed uint64) Stream {
		var all drawn
		for i, f := range s.Functions {
			src := source{rates: f.Rates, rand: newRand(seed, uint64(i))}
			for variance := math.Log1p(f.CV * f.CV); src.advance(duration.Seconds()); {
				a := f.call(i, src.at/duration.Seconds(), math.Exp(math.Sqrt(variance)*src.rand.NormFloat64()-variance/2))
				a.At, a.Node = min(fromSeconds(src.at), duration-1), s.entry(src.rand)
				all = append(all, a)
			}
		}
		slices.SortStableFunc(all, func(a, b Arrival) int { return cmp.Compare(a.At, b.At) })
		return &all
	}
	return w
}

func (s *Services) entry(rng *rand.Rand) int {
	left := rng.Float64()
	for node, share := range s.Entry {
		if left -= share; left < 0 {
			return node
		}
	}
	return rng.IntN(s.Nodes)
}

// drawn is a stream whose arrivals were all drawn beforehand.
type drawn []Arrival

func (d *drawn) Next() (a Arrival, more bool) {
	if more = len(*d) > 0; more {
		a, *d = (*d)[0], (*d)[1:]
	}
	return a, more
}
