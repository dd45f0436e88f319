package workload

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"time"
)

// AzureOptions chooses the part of a trace to replay and supplies what the
// trace lacks. Start from DefaultAzureOptions.
type AzureOptions struct {
	// FirstMinute is as the file's header numbers it; 0 is the file's first.
	FirstMinute int
	// Minutes is the length of the replay; 0 is 30, or what the file has left.
	Minutes int
	Nodes   int
	// Slots is for each node; 0 sizes the cluster to meet Utilisation.
	Slots int
	// Utilisation is the offered work over the cluster's capacity.
	Utilisation float64
	RTT         time.Duration
	// A deadline is DeadlineFactor times the function's median run time, and at
	// least DeadlineFloor.
	DeadlineFactor float64
	DeadlineFloor  time.Duration
}

// DefaultAzureOptions describes a cluster that is busy enough for routing to matter.
func DefaultAzureOptions() AzureOptions {
	return AzureOptions{Nodes: 12, Utilisation: 0.8, RTT: 2 * time.Millisecond, DeadlineFactor: 3, DeadlineFloor: 50 * time.Millisecond}
}

func (o AzureOptions) check() error {
	switch {
	case o.FirstMinute < 0:
		return fmt.Errorf("the first minute cannot be negative, as %d is", o.FirstMinute)
	case o.Minutes < 0 || o.Minutes > int(maxDuration/time.Minute):
		return fmt.Errorf("the number of minutes must be from 1 to %d, not %d", maxDuration/time.Minute, o.Minutes)
	case o.Nodes < 1 || o.Nodes > maxNodes:
		return fmt.Errorf("the number of nodes must be from 1 to %d, not %d", maxNodes, o.Nodes)
	case o.Slots < 0 || o.Slots > maxSlots:
		return fmt.Errorf("a node's slots must be from 1 to %d, or 0 to fit them to the work, not %d", maxSlots, o.Slots)
	case !(o.Utilisation >= 0.01 && o.Utilisation <= 10):
		return fmt.Errorf("the utilisation must be a fraction from 0.01 to 10 (0.8 is 80%%), not %v", o.Utilisation)
	case o.RTT < 0 || o.RTT > maxWork:
		return fmt.Errorf("the round trip must be from 0 to %v, not %v", maxWork, o.RTT)
	case !(o.DeadlineFactor > 0 && o.DeadlineFactor <= 1000):
		return fmt.Errorf("the deadline factor must be above 0 and at most 1000, not %v", o.DeadlineFactor)
	case o.DeadlineFloor < 0 || o.DeadlineFloor > maxWork:
		return fmt.Errorf("the deadline floor must be from 0 to %v, not %v", maxWork, o.DeadlineFloor)
	}
	return nil
}

// LoadAzure reads a trace in the Azure Functions 2019 format from a directory,
// or from an invocations file with its durations beside it. Deadlines belong to
// functions, so each Arrival has one and the Types have none. The Notes say
// what was left out and how large the cluster is.
func LoadAzure(path string, o AzureOptions) (*Workload, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	invocationsFile, durationsFile, notes, err := azureFiles(path)
	if err != nil {
		return nil, fmt.Errorf("read trace: %w", err)
	}
	inv, err := readInvocations(invocationsFile, o.FirstMinute, o.Minutes)
	if err != nil {
		return nil, fmt.Errorf("read trace: %w", err)
	}
	window := fmt.Sprintf("minutes %d to %d", inv.firstMinute, inv.firstMinute+inv.minutes-1)
	if len(inv.calls) == 0 {
		return nil, fmt.Errorf("%s has no calls in %s; choose other minutes", invocationsFile, window)
	}
	durations, err := readDurations(durationsFile, inv.calls)
	if err != nil {
		return nil, fmt.Errorf("read trace: %w", err)
	}
	if len(durations) == 0 {
		return nil, fmt.Errorf("%s has none of the functions called in %s; the files must be from the same day", durationsFile, filepath.Base(invocationsFile))
	}

	functions, leftOut := joinTrace(inv, durations, o)
	busy := busySlots(functions)
	nodes, slots := sizeCluster(busy, o)
	w := &Workload{
		Name: "azure", Duration: time.Duration(inv.minutes) * time.Minute, RTT: o.RTT, CrossSiteRTT: o.RTT,
		Types:    []Type{{Name: "short", Weight: 1}, {Name: "medium", Weight: 1}, {Name: "long", Weight: 1}},
		Nodes:    nodes,
		arrivals: func(seed uint64) Stream { return newReplay(functions, o.Nodes, seed) },
	}
	var calls int64
	for i, f := range functions {
		w.Functions = append(w.Functions, fmt.Sprint("f", i))
		calls += sum(f.calls)
	}
	notes = append(notes, fmt.Sprintf("%s: %d calls to %d functions, on %d nodes with %d slots in all, at %.0f%% utilisation",
		window, calls, len(functions), o.Nodes, slots, 100*busy/float64(slots)))
	if leftOut > 0 {
		notes = append(notes, fmt.Sprintf("left out for lack of durations: %d of %d functions, with %d of %d calls",
			len(inv.calls)-len(functions), len(inv.calls), leftOut, calls+leftOut))
	}
	if inv.repeats > 0 {
		notes = append(notes, fmt.Sprintf("rows added to an earlier row of the same function: %d", inv.repeats))
	}
	if n := len(inv.unknown); n > 0 {
		notes = append(notes, fmt.Sprintf("columns ignored because they are not named by a minute: %d, such as %.40q", n, inv.unknown[:min(n, 3)]))
	}
	w.Notes = notes
	return w, nil
}

// joinTrace returns the functions that have durations, in an order that does
// not depend on the rows', and the number of calls to the others.
func joinTrace(inv *invocations, durations map[functionID]runTimes, o AzureOptions) (functions []tracedFunction, leftOut int64) {
	for _, id := range slices.SortedFunc(maps.Keys(inv.calls), func(a, b functionID) int {
		return cmp.Or(cmp.Compare(a.app, b.app), cmp.Compare(a.function, b.function))
	}) {
		times, ok := durations[id]
		if !ok {
			leftOut += sum(inv.calls[id])
			continue
		}
		app := fnv.New64a()
		app.Write([]byte(id.app))
		median := times.at(0)
		f := tracedFunction{
			app: app.Sum64(), calls: inv.calls[id], times: times,
			deadline: max(time.Duration(o.DeadlineFactor*float64(median)), o.DeadlineFloor, time.Microsecond),
		}
		for _, bound := range []time.Duration{100 * time.Millisecond, time.Second} {
			if median >= bound {
				f.class++
			}
		}
		functions = append(functions, f)
	}
	return functions, leftOut
}

func sum(calls []int32) (total int64) {
	for _, n := range calls {
		total += int64(n)
	}
	return total
}

// busySlots is the mean number of calls that would be running if none waited.
// Work that would be done after the replay's end takes no slot from any call,
// so it does not count.
func busySlots(functions []tracedFunction) float64 {
	minutes := float64(len(functions[0].calls))
	var work float64
	for _, f := range functions {
		mean := f.times.mean().Minutes()
		for m, n := range f.calls {
			work += float64(n) * min(mean, minutes-float64(m)-0.5)
		}
	}
	return work / minutes
}

// sizeCluster lets nodes differ by one slot, since equal nodes could miss the
// utilisation by a tenth or more.
func sizeCluster(busy float64, o AzureOptions) (nodes []Node, slots int64) {
	n := int64(o.Nodes)
	if slots = int64(o.Slots) * n; slots == 0 {
		slots = min(max(int64(math.Round(busy/o.Utilisation)), n), n*maxSlots)
	}
	for i := range n {
		nodes = append(nodes, Node{Slots: int((slots + n - 1 - i) / n), Speed: 1})
	}
	return nodes, slots
}
