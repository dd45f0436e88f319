package learner

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

const ms = time.Millisecond

// node is a scheduler with one function and peers that the test speaks for.
type node struct {
	*scheduler.Scheduler
	policy scheduler.Policy
	f      *scheduler.Function
	peers  []*scheduler.Peer
}

func newNode(t testing.TB, name string, slots, peers int) *node {
	t.Helper()
	policy, err := New(name, nil)
	if err != nil {
		t.Fatal(err)
	}
	s, err := scheduler.New(scheduler.Config{Slots: slots, Queue: 4, MaxTries: 12, Policy: policy, Rand: rand.New(rand.NewPCG(1, 1))})
	if err != nil {
		t.Fatal(err)
	}
	n := &node{Scheduler: s, policy: policy, f: s.NewFunction("work")}
	n.f.SetServed(true)
	for i := range peers {
		n.peers = append(n.peers, scheduler.NewPeer(fmt.Sprint("p", i)))
		n.f.AddPeer(n.peers[i])
	}
	return n
}

func (n *node) call(now, deadline time.Duration) (*scheduler.Call, scheduler.Step) {
	c := &scheduler.Call{Function: n.f, Deadline: deadline}
	n.Begin(now, c)
	return c, n.Decide(now, c)
}

// idle is the news of a peer with four free slots.
func idle(run time.Duration) *scheduler.News {
	return &scheduler.News{Load: scheduler.Load{Slots: 4, Turnover: run}, Runs: []scheduler.RunTime{{Mean: run, Spread: 0.05}}}
}

// practise routes calls among peers of which only the first answers in time.
func (n *node) practise(calls int) (toFirst int) {
	n.f.SetServed(false)
	for i := range calls {
		now := time.Duration(i) * 10 * ms
		c, step := n.call(now, 100*ms)
		for step.Kind == scheduler.StepProbe {
			step = n.Decide(now, c)
		}
		took := 200 * ms
		if step.Peer == n.peers[0] {
			toFirst, took = toFirst+1, 5*ms
		}
		if step.Kind == scheduler.StepForward {
			step.Peer.Hear(now, n.f, idle(took), ms)
			n.Forwarded(now, c, step.Peer, scheduler.Started)
		}
		n.End(now+took, c, scheduler.Succeeded)
	}
	return toFirst
}

func TestBothLearnersFindTheOneGoodPeer(t *testing.T) {
	for _, name := range []string{"learn", "sarsa"} {
		n := newNode(t, name, 1, 5)
		n.practise(1500)
		if got := n.practise(200); got < 180 {
			t.Errorf("%s sent %d of 200 calls to the peer that is on time", name, got)
		}
	}
}

func TestBadNamesAndOptionsSayWhatToChange(t *testing.T) {
	for _, c := range []struct{ name, key, value, want string }{
		{"lern", "", "", `did you mean "learn"`},
		{"sarsa", "alpah", "0.1", `did you mean "alpha"`},
		{"sarsa", "alpha", "NaN", "from 0 to 1"},
		{"power-of-n", "probes", "0", "from 1 to 14"},
		{"power-of-n-tau", "tau", "200", "such as 200ms"},
		{"local", "probes", "1", "takes none"},
	} {
		_, err := New(c.name, map[string]string{c.key: c.value})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %s=%s: got %v, want %q", c.name, c.key, c.value, err, c.want)
		}
	}
}

func export(t *testing.T, p scheduler.Policy) []byte {
	t.Helper()
	state, err := Export(p)
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func TestLearnedStateSurvivesExportAndImport(t *testing.T) {
	for _, name := range []string{"learn", "sarsa"} {
		trained, fresh := newNode(t, name, 1, 3), newNode(t, name, 1, 3)
		trained.practise(300)
		state := export(t, trained.policy)
		if bytes.Equal(state, export(t, fresh.policy)) {
			t.Errorf("%s learned nothing", name)
		}
		if err := Import(fresh.policy, state); err != nil || !bytes.Equal(state, export(t, fresh.policy)) {
			t.Errorf("%s: the imported state differs; error %v", name, err)
		}
	}
}

// The files in testdata are released formats, which every release must open.
func TestStoredFormatsOpen(t *testing.T) {
	for _, name := range []string{"learn", "sarsa"} {
		state, err := os.ReadFile("testdata/" + name + "-v1.json")
		if err != nil {
			t.Fatal(err)
		}
		policy := newNode(t, name, 1, 0).policy
		if err := Import(policy, state); err != nil || !bytes.Equal(export(t, policy), bytes.TrimSpace(state)) {
			t.Errorf("%s: the state did not open whole; error %v", name, err)
		}
	}
}

func TestABadImportChangesNothing(t *testing.T) {
	n := newNode(t, "learn", 1, 3)
	n.practise(50)
	before := export(t, n.policy)
	for state, want := range map[string]string{
		`[1`: "not an exported",
		`{}`: "lacks",
		`{"version":2,"policy":"learn","state":{}}`:                          "upgrade",
		`{"version":1,"policy":"sarsa","state":{}}`:                          `learned by policy "sarsa"`,
		`{"version":1,"policy":"learn","state":{}}`:                          "lacks",
		`{"version":1,"policy":"learn","state":{"accept":{"shared":[1e9]}}}`: "beyond",
	} {
		if err := Import(n.policy, []byte(state)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", state, err, want)
		}
	}
	if !bytes.Equal(before, export(t, n.policy)) {
		t.Error("the state changed")
	}
	if _, err := Export(scheduler.LocalPolicy{}); !errors.Is(err, ErrStateless) {
		t.Errorf("got %v for a fixed policy", err)
	}
}

func TestLearnWeighsWaitingAgainstForwarding(t *testing.T) {
	for elapsed, want := range map[time.Duration]scheduler.StepKind{10 * ms: scheduler.StepForward, 98 * ms: scheduler.StepWait} {
		n := newNode(t, "learn", 1, 1)
		n.f.RestoreRunTimes(0, []scheduler.RunTime{{Mean: 100 * ms, Spread: 0.01}})
		n.peers[0].Hear(0, n.f, idle(100*ms), 28*ms)
		n.call(0, 130*ms)
		if _, step := n.call(elapsed, 130*ms); step.Kind != want {
			t.Errorf("%s into the running call: got step %+v, want kind %d", elapsed, step, want)
		}
	}
}

func TestLearnRefusesWhatItWouldFinishLate(t *testing.T) {
	n := newNode(t, "learn", 4, 0)
	n.f.RestoreRunTimes(0, []scheduler.RunTime{{Mean: 300 * ms, Spread: 0.05}})
	admit := func(offer scheduler.Offer) scheduler.StepKind {
		offer.Deadline, offer.Weight = offer.Left, 1
		return n.Admit(0, &scheduler.Call{Function: n.f}, offer).Kind
	}
	if admit(scheduler.Offer{Left: 200 * ms, Fallback: 0.5}) != scheduler.StepReject {
		t.Error("it kept a call that has a better chance elsewhere")
	}
	if admit(scheduler.Offer{Left: 400 * ms, Fallback: 0.5}) != scheduler.StepRun {
		t.Error("it refused a call that it can finish")
	}
	if admit(scheduler.Offer{Left: 200 * ms, Late: true}) != scheduler.StepRun {
		t.Error("it refused a late call although it is idle")
	}
}

// A peer refuses a call that it would finish late, in the hope of a quicker place.
func TestLearnOffersALateCallAgainOnlyToAPeerWithSlotsToSpare(t *testing.T) {
	for name, test := range map[string]struct {
		peers, running int
		want           scheduler.StepKind
	}{
		"one idle peer":    {1, 0, scheduler.StepRun},
		"three idle peers": {3, 0, scheduler.StepRun},
		"three full peers": {3, 4, scheduler.StepReject},
	} {
		entry, worker := newNode(t, "learn", 1, test.peers), newNode(t, "learn", 4, 0)
		entry.f.SetServed(false)
		worker.f.RestoreRunTimes(0, []scheduler.RunTime{{Mean: 300 * ms, Spread: 0.05}})
		for range test.running {
			worker.call(0, time.Hour)
		}
		c, step := entry.call(0, 200*ms)
		refusals := 0
		for ; step.Kind != scheduler.StepReject; step = entry.Decide(0, c) {
			if step.Kind == scheduler.StepProbe {
				continue
			}
			peer := step.Peer
			if step = worker.Admit(0, &scheduler.Call{Function: worker.f}, step.Offer); step.Kind != scheduler.StepReject {
				break
			}
			var news scheduler.News
			worker.News(0, worker.f, &news)
			peer.Hear(0, entry.f, &news, ms)
			entry.Forwarded(0, c, peer, scheduler.Refused)
			refusals++
		}
		if step.Kind != test.want || refusals < 1 || refusals > test.peers {
			t.Errorf("%s: got %+v after %d refusals, want kind %d after 1 to %d", name, step, refusals, test.want, test.peers)
		}
	}
}

// Field case B3.
func TestLearnAvoidsAPeerThatFailsFastUntilItIsMended(t *testing.T) {
	entry := newNode(t, "learn", 1, 3)
	entry.f.SetServed(false)
	workers := []*node{newNode(t, "learn", 4, 0), newNode(t, "learn", 4, 0), newNode(t, "learn", 4, 0)}
	var now time.Duration
	shareOfFirst := func(seconds int, broken bool) float64 {
		var news scheduler.News
		got, calls := 0, 50*seconds
		for range calls {
			now += 20 * ms
			c, step := entry.call(now, 100*ms)
			for step.Kind == scheduler.StepProbe || step.Kind == scheduler.StepForward {
				peer, result := step.Peer, scheduler.Refused
				for i, w := range workers {
					if entry.peers[i] != peer {
						continue
					}
					if away := (&scheduler.Call{Function: w.f}); w.Admit(now, away, step.Offer).Kind == scheduler.StepRun {
						if result = scheduler.Started; i == 0 && broken {
							w.Release(now, away, scheduler.Failed)
						} else {
							w.Release(now+10*ms, away, scheduler.Succeeded)
						}
					}
					w.News(now, w.f, &news)
					peer.Hear(now, entry.f, &news, ms)
					entry.Forwarded(now, c, peer, result)
				}
				if result == scheduler.Started {
					got += int(flag(peer == entry.peers[0]))
					break
				}
				step = entry.Decide(now, c)
			}
			entry.End(now+11*ms, c, scheduler.Succeeded)
		}
		return float64(got) / float64(calls)
	}
	before, during := shareOfFirst(10, false), shareOfFirst(20, true)
	shareOfFirst(6, false)
	if after := shareOfFirst(20, false); before < 0.1 || during >= 0.05 || after < 0.1 {
		t.Errorf("the peer had %.3f of the calls, %.3f while it failed, and %.3f afterwards", before, during, after)
	}
}

func TestLearnOnALoneNode(t *testing.T) {
	t.Run("a call waits out its deadline while run times are unknown", func(t *testing.T) {
		n := newNode(t, "learn", 1, 0)
		n.call(0, time.Second)
		if _, step := n.call(0, time.Second); step.Kind != scheduler.StepWait || step.Until < 990*ms {
			t.Errorf("got %+v", step)
		}
	})
	t.Run("a full node rejects at once, however long the deadline", func(t *testing.T) {
		n := newNode(t, "learn", 1, 0)
		n.f.RestoreRunTimes(0, []scheduler.RunTime{{Mean: 100 * ms, Spread: 0.05}})
		for range 5 {
			n.call(0, time.Hour)
		}
		if _, step := n.call(0, time.Hour); step.Kind != scheduler.StepReject {
			t.Errorf("got %+v", step)
		}
	})
	t.Run("failures do not make a call late", func(t *testing.T) {
		n := newNode(t, "learn", 1, 0)
		for range 30 {
			c := &scheduler.Call{Function: n.f}
			if step := n.Admit(0, c, scheduler.Offer{Deadline: time.Second, Left: time.Second, Weight: 1, RejectLate: true}); step.Kind != scheduler.StepRun {
				t.Fatalf("got %+v", step)
			}
			n.Release(0, c, scheduler.Failed)
		}
	})
}

func TestLogisticAgreesWithTheExactFunction(t *testing.T) {
	for x := -20.0; x < 20; x += 0.001 {
		if got, want := logistic(x), 1/(1+math.Exp(-x)); math.Abs(got-want) > 2e-4 || got <= 0 || got >= 1 {
			t.Fatalf("at %g it is %g, want %g", x, got, want)
		}
	}
}

func TestLearnLeavesAFreeSlotOnlyForAMuchQuickerPeer(t *testing.T) {
	for _, deadline := range []time.Duration{0, 200 * ms} {
		for run, want := range map[time.Duration]scheduler.StepKind{10 * ms: scheduler.StepForward, 142 * ms: scheduler.StepRun} {
			n := newNode(t, "learn", 4, 1)
			n.f.RestoreRunTimes(0, []scheduler.RunTime{{Mean: 150 * ms, Spread: 0.01}})
			n.peers[0].Hear(0, n.f, idle(run), ms)
			if _, step := n.call(0, deadline); step.Kind != want {
				t.Errorf("deadline %s, peer at %s: got step %+v, want kind %d", deadline, run, step, want)
			}
		}
	}
}

func TestPassingOverPeersLosesNextToNothing(t *testing.T) {
	for _, s := range situations {
		if s.deadline == 0 {
			continue
		}
		n, l := newBusyNode("local", 12, s), newLearn(freezeNothing)
		for range 2000 {
			n.tick()
			n.Begin(n.now, n.call)
			var c call
			c.begin(n.Observe(n.now, n.call), 1)
			for i := range c.places {
				c.outline(place(c.Observation, i), &l.prospects[i])
				l.prospects[i].toll = flag(i > 0) * leastJitter * messageCost
			}
			l.assess(&c, 0)
			found := 0.0
			if best, _ := l.rank(&c, n.rng); best >= 0 {
				found = l.scores[best]
			}
			var whole ranking
			for i := range c.places {
				l.enter(&c, &whole, i)
			}
			// Beyond nearEnough, the margin is what such a peer may have added to the best gain.
			for i := range c.places {
				if pr := &l.prospects[i]; pr.gain > pr.ceiling || pr.score(whole.bestGain) > found+2*nearEnough+mostJitter*messageCost {
					t.Fatalf("%s at %s: the best score found is %g, but place %d has %+v", s.name, n.now, found, i, *pr)
				}
			}
		}
	}
}
