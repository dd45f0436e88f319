package pluginwire

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// SampleTypes are the task types of the sample calls.
var SampleTypes = []scheduler.TaskType{{Name: "strict", Weight: 2, RejectLate: true}, {Name: "relaxed", Weight: 1}}

// SampleObservation makes up a plausible call, the same for the same ID. Over
// many IDs, places go from idle to full and deadlines from none to missed.
func SampleObservation(id uint64) *scheduler.Observation {
	rng := rand.New(rand.NewPCG(id, 0))
	kind := rng.IntN(len(SampleTypes))
	o := &scheduler.Observation{
		Now: time.Duration(id) * time.Millisecond, Function: "check", Type: kind,
		Weight: SampleTypes[kind].Weight, RejectLate: SampleTypes[kind].RejectLate,
		TriesLeft: 3, Peers: 2 * scheduler.MaxCandidates, Turn: int(id), Local: samplePlace("self", rng),
	}
	o.Local.Age, o.Local.RTT = 0, 0
	o.State = []int{kind, o.Local.Load.Running, 0, 0, o.Local.Load.Queued}
	if rng.IntN(4) > 0 {
		o.Deadline = 200 * time.Millisecond
		o.Left = o.Deadline - time.Duration(rng.IntN(220))*time.Millisecond
	}
	for _, peer := range rng.Perm(o.Peers)[:1+rng.IntN(scheduler.MaxCandidates)] {
		o.Candidates = append(o.Candidates, samplePlace(fmt.Sprintf("peer-%d", peer), rng))
	}
	return o
}

func samplePlace(id string, rng *rand.Rand) scheduler.Place {
	const slots, queue = 4, 4
	calls, run := rng.IntN(slots+queue+1), time.Duration(20+rng.IntN(80))*time.Millisecond
	load := &scheduler.Load{
		Slots: slots, Running: min(calls, slots), Queued: max(0, calls-slots), Full: calls == slots+queue,
		Busy: float64(min(calls, slots)) / slots, Turnover: run,
		Backlog: time.Duration(max(0, calls-slots+1)) * run / slots,
	}
	for i := load.Free(); i < len(load.Openings); i++ {
		load.Openings[i] = scheduler.Opening{In: time.Duration(i-load.Free()+1) * run / slots, Claimed: i < load.Queued}
	}
	return scheduler.Place{
		ID: id, Load: load, Age: time.Duration(rng.IntN(500)) * time.Millisecond, RTT: time.Millisecond,
		Run: scheduler.RunTime{Mean: run, Spread: 0.2}, Usable: true,
	}
}

// SampleOutcome makes up how a sample call ends if the choice is carried out.
func SampleOutcome(id uint64, o *scheduler.Observation, choice scheduler.Choice) *scheduler.Outcome {
	d := scheduler.Decision{ID: id, At: o.Now, Action: choice.Action, Obeyed: true, External: true, Result: scheduler.Started}
	place := &o.Local
	switch choice.Action {
	case scheduler.Forward:
		place = &o.Candidates[choice.Peer]
		d.Peer = place.ID
	case scheduler.Probe:
		d.Result = scheduler.Answered
	case scheduler.Reject:
		d.Result = scheduler.Rejected
	}
	took := place.RTT + place.Load.Backlog + place.Run.Mean
	outcome := &scheduler.Outcome{
		Now: o.Now, Function: o.Function, Type: o.Type, Deadline: o.Deadline, Latency: o.Deadline - o.Left + took,
		OnTime: choice.Action != scheduler.Reject && (o.Deadline == 0 || took <= o.Left), Decisions: []scheduler.Decision{d},
	}
	if outcome.OnTime {
		outcome.Reward = o.Weight
	}
	return outcome
}
