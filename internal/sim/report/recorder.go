// Package report owns what is said about a routing experiment, simulated or
// live: it counts a run's calls, averages runs over seeds and writes the result
// as a table, JSON, CSV, HTML or SVG.
//
// Shares are of all offered calls, so a rejected call is a miss. Latencies are
// of answered calls, on time or late. The same runs, added in the same order,
// give the same bytes.
package report

import (
	"math"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Status is what became of a call.
type Status uint8

// A call without a deadline is OnTime when it succeeds.
const (
	OnTime Status = iota
	Late
	Rejected
	Failed
)

// Call is the outcome of one offered call.
type Call struct {
	// At is when the call was offered, from the start of the run.
	At time.Duration
	// Type indexes the recorder's type names.
	Type    int
	Status  Status
	Latency time.Duration
	// Action is the last one taken (local, forward, probe or reject), or "" if unknown.
	Action string
	// Tries is the number of decisions made for the call, or 0 if unknown.
	Tries int
}

const (
	timeBuckets = 60
	maxLatency  = 24 * time.Hour
	// The latency curve has curvePerDecade points a decade, from 1 µs to past maxLatency.
	curvePerDecade = 40
	curvePoints    = 11*curvePerDecade + 1
)

// actionNames ends with the name under which any unknown action is counted.
var actionNames = [...]string{"local", "forward", "probe", "reject", "other"}

func actionIndex(name string) int {
	if i := slices.Index(actionNames[:], name); i >= 0 {
		return i
	}
	return len(actionNames) - 1
}

type statusCounts [Failed + 1]int64

func (c statusCounts) offered() int64 { return c[OnTime] + c[Late] + c[Rejected] + c[Failed] }

type tally struct {
	counts            statusCounts
	tries, callsTried int64
	micros            *hdrhistogram.Histogram
}

func newTally() tally { return tally{micros: hdrhistogram.New(1, maxLatency.Microseconds(), 3)} }

func (t *tally) add(c Call) {
	t.counts[c.Status]++
	if c.Tries > 0 {
		t.tries += int64(c.Tries)
		t.callsTried++
	}
	if c.Status == OnTime || c.Status == Late {
		// Only a value out of range is an error, and the clamp rules that out.
		_ = t.micros.RecordValue(min(max(c.Latency, 0), maxLatency).Microseconds())
	}
}

func (t *tally) sample() Sample {
	n := t.counts.offered()
	s := Sample{Offered: n, Figures: Figures{
		OnTime: ratio(t.counts[OnTime], n), Late: ratio(t.counts[Late], n),
		Rejected: ratio(t.counts[Rejected], n), Failed: ratio(t.counts[Failed], n),
		Tries: ratio(t.tries, t.callsTried),
		P50:   missing, P99: missing, Messages: missing, CPU: missing,
	}}
	if t.micros.TotalCount() > 0 {
		s.P50 = ratio(t.micros.ValueAtPercentile(50), 1000)
		s.P99 = ratio(t.micros.ValueAtPercentile(99), 1000)
	}
	return s
}

// Recorder counts the calls of one run in constant memory. It is not safe for
// concurrent use.
type Recorder struct {
	typeNames []string
	duration  time.Duration
	all       tally
	types     []tally
	timeline  [timeBuckets]statusCounts
	actions   [len(actionNames)]int64
}

// NewRecorder returns a recorder for calls offered within duration.
func NewRecorder(typeNames []string, duration time.Duration) *Recorder {
	r := &Recorder{typeNames: slices.Clone(typeNames), duration: max(duration, 1), all: newTally()}
	for range typeNames {
		r.types = append(r.types, newTally())
	}
	return r
}

// Record counts a call, in any order. One of an undeclared type counts in the
// overall figures only.
func (r *Recorder) Record(c Call) {
	c.Status = min(c.Status, Failed)
	r.all.add(c)
	if c.Type >= 0 && c.Type < len(r.types) {
		r.types[c.Type].add(c)
	}
	bucket := min(max(c.At, 0), r.duration-1) * timeBuckets / r.duration
	r.timeline[bucket][c.Status]++
	if c.Action != "" {
		r.actions[actionIndex(c.Action)]++
	}
}

// Cost is what a run spent on routing. Only a simulator can know it.
type Cost struct {
	Messages int64
	// CPU is left out of reports when zero.
	CPU time.Duration
	// Decisions counts every decision by action, not only each call's last.
	Decisions map[string]int64
}

// Run is the result of one run. It is small, and comes from Recorder.Run.
type Run struct {
	Sample
	// Types is in the order of the recorder's type names.
	Types []Sample
	// Cost is optional; the caller sets it before adding the run to a Report.
	Cost *Cost

	typeNames []string
	duration  time.Duration
	timeline  [timeBuckets]statusCounts
	actions   [len(actionNames)]int64
	// curve[i] counts answers within 10^(i/curvePerDecade) µs that no earlier point counts.
	curve [curvePoints]int64
}

// Run returns the result so far.
func (r *Recorder) Run() Run {
	run := Run{Sample: r.all.sample(), typeNames: r.typeNames, duration: r.duration, timeline: r.timeline, actions: r.actions}
	for i := range r.types {
		run.Types = append(run.Types, r.types[i].sample())
	}
	for _, bar := range r.all.micros.Distribution() {
		if bar.Count > 0 {
			run.curve[int(math.Ceil(curvePerDecade*math.Log10(float64(max(bar.From, 1)))))] += bar.Count
		}
	}
	return run
}
