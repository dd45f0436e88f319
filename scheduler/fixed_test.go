package scheduler

import (
	"testing"
	"time"
)

func TestRoundRobinDealsEvenly(t *testing.T) {
	for _, peers := range []int{3, 30} {
		r := newRig(t, 100, 0, peers, RoundRobinPolicy{})
		counts := map[*Peer]int{}
		for range 5 * (peers + 1) {
			counts[r.Decide(0, r.begin(0, 0, 0)).Peer]++
		}
		for _, p := range append(r.peers, nil) {
			if counts[p] != 5 {
				t.Errorf("with %d peers, one got %d calls, want 5", peers, counts[p])
			}
		}
	}
}

func TestLeastLoadedCountsWhatItHasSent(t *testing.T) {
	r := newRig(t, 1, 0, 2, LeastLoadedPolicy{})
	wantStep(t, r.Decide(0, r.begin(0, 0, 0)), StepRun)
	r.hear(0, 0)
	r.hear(1, 2)
	counts := map[*Peer]int{}
	for range 6 {
		counts[r.Decide(0, r.begin(0, 0, 0)).Peer]++
	}
	if counts[r.peers[0]] != 4 || counts[r.peers[1]] != 2 {
		t.Errorf("the peers got %d and %d calls, want 4 and 2", counts[r.peers[0]], counts[r.peers[1]])
	}
}

func TestPowerOfNProbesDistinctPeersAndTrustsOnlyAnswers(t *testing.T) {
	for _, peers := range []int{3, 100} {
		r := newRig(t, 1, 1000, peers, &PowerOfNPolicy{Fanout: 3, Tau: 7 * ms})
		wantStep(t, r.Decide(0, r.begin(0, 0, 0)), StepRun)
		for round := range 50 {
			c := r.begin(0, 0, 0)
			step := r.Decide(0, c)
			p := step.Probes
			if wantStep(t, step, StepProbe); len(p) != 3 || p[0] == p[1] || p[0] == p[2] || p[1] == p[2] || step.HoldUntil != 7*ms {
				t.Fatalf("got %+v, want three distinct probes held for tau", step)
			}
			// The first was idle when last heard, but now gives no answer.
			p[0].Hear(0, r.f, &News{Load: Load{Slots: 4}}, 0)
			if round%2 == 0 {
				wantStep(t, r.Decide(0, c), StepWait)
				continue
			}
			best := p[2]
			for running, answerer := range []*Peer{p[2], p[1]} {
				answerer.Hear(0, r.f, &News{Load: Load{Slots: 4, Running: 2 + running}}, 0)
				r.Probed(c, answerer)
			}
			if step = r.Decide(0, c); step.Peer != best || c.Action() != Probe {
				t.Fatalf("got %+v as action %s, want the least loaded peer that answered, as a probe", step, c.Action())
			}
		}
	}
}

func TestPrequalPicksTheQuickestColdPeer(t *testing.T) {
	r := newRig(t, 1, 0, 4, &PrequalPolicy{Probes: 2, HotQuantile: 0.7, MaxAge: 100 * ms})
	r.occupy(t, 0)
	tell := func(peer, running int, run, at time.Duration) {
		news := News{Load: Load{Slots: 8, Running: running}, Runs: []RunTime{{Mean: run * ms}}}
		r.peers[peer].Hear(at*ms, r.f, &news, ms)
	}
	tell(0, 0, 1, 0)    // best of all, but too old
	tell(1, 7, 5, 200)  // quick, but hot
	tell(2, 1, 90, 200) // idle, but slow
	tell(3, 3, 20, 200)
	step := r.Decide(200*ms, r.begin(200*ms, 0, 0))
	if step.Peer != r.peers[3] || len(step.Probes) != 2 {
		t.Errorf("got %+v, want a forward to p3 and two probes in the background", step)
	}
}
