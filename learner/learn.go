package learner

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// freeze switches learning off, to measure what it adds.
type freeze string

const (
	freezeNothing freeze = "none"
	// freezeModels keeps the initial models and no price, but uses run times.
	freezeModels freeze = "models"
	// freezeAll also ignores run times, which leaves refusal and retry.
	freezeAll freeze = "all"
)

// Rewards here are shares of a call's weight.
const (
	// messageCost is what one exchange with a peer must gain to be worth its CPU.
	messageCost = 0.003
	// Jitter of leastJitter to mostJitter times that keeps nodes with the same news from
	// all picking one peer, and one node from sticking to the peer that it heard from last.
	leastJitter, mostJitter = 0.5, 2.5
	// searchCost is what each try so far adds to that, as a share of the slot's
	// cost. Where slots are dear, so is the CPU that messages take from them, and
	// an overloaded cluster must not spend it on calls that gain next to nothing.
	searchCost = 0.012
	// lateReward is the worth of a late answer.
	lateReward = 0.016
	// A peer keeps a call that can expect up to tolerance less there than elsewhere.
	tolerance = 0.005
	// waitRemains is the most that a failed wait leaves of a call's chance elsewhere.
	waitRemains = 0.75
	// A call that comes back to a peer claims this share of its chance elsewhere:
	// had there been a better place, it would have gone there.
	secondThoughts = 0.25
	// Without a deadline, a peer's latency counts this many times. The margin keeps
	// noise in the run times from sending calls away from a free slot.
	awayMargin = 1.1
	// A call that finds all slots too dear looks again this often within its slack,
	// or within its run time if that is shorter.
	looks = 8
)

// learn scores each place by the reward that the call can expect from trying it:
//
//	Q = P(gets a slot) × (P(on time) − price × run time) + P(refused) × V(after)
//
// and takes the best. Every term is learned online, by models that are shared
// by all peers. docs/routing.md explains the method.
type learn struct {
	learned learnState
	freeze  freeze
	prices  prices
	scouted time.Duration

	// Index 0 is this node, and i+1 is candidate i.
	prospects [1 + scheduler.MaxCandidates]prospect
	scores    [1 + scheduler.MaxCandidates]float64
	probes    []int
	blind     scheduler.Observation
}

func newLearn(f freeze) *learn {
	return &learn{learned: initialState(), freeze: f, prices: prices{}, scouted: -time.Hour}
}

func place(o *scheduler.Observation, i int) *scheduler.Place {
	if i == 0 {
		return &o.Local
	}
	return &o.Candidates[i-1]
}

func (l *learn) Decide(o *scheduler.Observation, rng *rand.Rand) (choice scheduler.Choice) {
	o = l.visible(o)
	var c call
	c.begin(o, o.Weight*l.boost(o.Type))
	l.probes = l.probes[:0]
	for i := range c.places {
		l.scores[i] = math.NaN()
	}
	c.outline(&o.Local, &l.prospects[0])
	l.assess(&c, 0)

	if o.Deadline == 0 {
		l.quickest(&c, &choice, rng)
	} else if l.likeliest(&c, &choice, rng); choice.Action == scheduler.Reject && choice.Hold <= 0 {
		choice.Action, choice.Peer = l.late(&c, rng)
		choice.Late = !o.RejectLate || choice.Action == scheduler.Reject
	}
	if choice.Action != scheduler.Probe {
		l.scout(&c, &choice, rng)
	}
	choice.Weight, choice.Scores, choice.Probes = c.weight, l.scores[:c.places], l.probes
	return choice
}

// assess returns the whole prospect at place i, which must have its outline.
func (l *learn) assess(c *call, i int) *prospect {
	pr := &l.prospects[i]
	if pr.assessed {
		return pr
	}
	c.assess(place(c.Observation, i), pr)
	switch load := c.Local.Load; {
	case i > 0:
		pr.odds = l.learned.Accept.chance(c.Type, &pr.x)
	case !c.Local.Usable || load.Full:
	case load.Free() > 0 || c.Deadline == 0:
		pr.odds = 1
	case !c.Local.Refused || c.TriesLeft > 0 && c.patience(pr) > pr.run.Mean/looks:
		pr.odds = l.learned.Wait.chance(c.Type, &pr.x)
	}
	return pr
}

// likeliest makes the choice with the highest expected reward, or rejects if
// none has any.
func (l *learn) likeliest(c *call, choice *scheduler.Choice, rng *rand.Rand) {
	best, bestGain := l.rank(c, rng)
	if best < 0 || bestGain < lateReward || best > 0 && l.scores[best] < searchCost*float64(c.Tries)*l.prospects[best].cost {
		l.passOn(c, 0)
		l.outbid(c, choice)
		return
	}
	pr, score := &l.prospects[best], l.scores[best]
	if best > 0 {
		l.passOn(c, score/bestGain)
	}
	note := memo{value: score, bestGain: bestGain, place: pr.x, after: pr.after}
	if cell, ok := l.worthProbing(c, pr.odds, bestGain-score, rng); ok {
		note.kind, note.cell, choice.Action = memoProbe, cell, scheduler.Probe
	} else if best > 0 {
		note.kind, choice.Action, choice.Peer = memoForward, scheduler.Forward, best-1
		if choice.Fallback = pr.rescued * bestGain * c.weight; c.Candidates[best-1].Refused {
			choice.Fallback *= secondThoughts
		}
	} else {
		note.kind, choice.Action, choice.Patience, choice.Due = memoRun, scheduler.Local, c.patience(pr), pr.due
		if c.Local.Load.Free() == 0 {
			note.kind = memoWait
		}
	}
	note.pack(&choice.Memo)
}

// outbid rejects a call that gains nothing anywhere. If that is only because of
// the price, it first waits a little: news comes with other calls, for free.
func (l *learn) outbid(c *call, choice *scheduler.Choice) {
	choice.Action = scheduler.Reject
	likely, dear := false, false
	for i := range c.places {
		likely, dear = likely || l.assess(c, i).chance > 0.5, dear || l.prospects[i].cost > lateReward
	}
	if !likely {
		return
	}
	(&memo{kind: memoOutbid}).pack(&choice.Memo)
	pause := min(c.Deadline-c.usual.Mean, c.usual.Mean) / looks
	if dear && c.TriesLeft > 1 && c.budget(c.nearRTT)-pause > c.usual.Quantile(2) {
		choice.Hold = pause
	}
}

// late finds a free slot, cheap enough for a call that will miss its deadline,
// or whose function has been failing everywhere.
func (l *learn) late(c *call, rng *rand.Rand) (action scheduler.Action, peer int) {
	best := 0.0
	for i := range c.places {
		p := place(c.Observation, i)
		if i == 0 && p.Load.Free() == 0 || i > 0 && l.prospects[i].cost >= lateReward {
			continue
		}
		pr := l.assess(c, i)
		if c.RejectLate && !pr.fits {
			continue
		}
		// A peer with slots to spare may have refused only so that the call could be on
		// time elsewhere. It will take the call as a late one.
		if spare := p.Load.Free() > 0 && p.Load.Busy < lightLoad; i > 0 && p.Refused && (pr.fits || !spare) {
			continue
		}
		score := pr.odds * (lateReward*(1-0.9*p.Failing) - pr.cost)
		if i > 0 {
			score -= messageCost * (1 + rng.Float64()/2) * p.Load.Busy
		}
		if l.scores[i] = score; score > best {
			best, action, peer = score, scheduler.Forward, i-1
		}
	}
	if peer < 0 {
		return scheduler.Local, 0
	}
	return action, peer
}

// quickest routes a call that has no deadline, for the lowest expected latency.
func (l *learn) quickest(c *call, choice *scheduler.Choice, rng *rand.Rand) {
	best, lowest := -1, math.Inf(1)
	for i := range c.places {
		p := place(c.Observation, i)
		if i > 0 {
			if p.Refused || awayMargin*seconds(p.RTT+p.Run.Mean) >= lowest && !p.Run.Stale {
				continue // Even with a free slot it would be no quicker.
			}
			c.outline(p, &l.prospects[i])
		}
		pr := l.assess(c, i)
		if pr.odds == 0 {
			continue
		}
		run := pr.run.Mean
		if pr.run.Stale && pr.wait == 0 {
			run = min(run, c.usual.Mean) // It may have become quicker; only a call can tell.
		}
		latency := seconds(pr.rtt + pr.wait + run)
		if i > 0 {
			// A refusal costs a round trip.
			latency = latency*(awayMargin+0.05*rng.Float64()) + seconds(pr.rtt)*(1-pr.odds)/pr.odds
		}
		// A failure is worse than any wait.
		latency += p.Failing * 60
		if l.scores[i] = 1 / (1 + 10*latency); latency < lowest {
			best, lowest = i, latency
		}
	}
	here := &l.prospects[0]
	if best <= 0 {
		choice.Action, choice.Due = scheduler.Local, here.due
		return
	}
	pr := &l.prospects[best]
	choice.Action, choice.Peer = scheduler.Forward, best-1
	(&memo{kind: memoForward, place: pr.x}).pack(&choice.Memo)
	if here.odds > 0 && c.Local.Failing == 0 {
		// The peer should keep the call only if it beats staying here.
		choice.Patience = max(1, here.wait+here.run.Mean-pr.rtt-pr.run.Mean)
	}
}

// visible hides run times, and all that is forecast from them, when everything
// is frozen.
func (l *learn) visible(o *scheduler.Observation) *scheduler.Observation {
	if l.freeze != freezeAll {
		return o
	}
	l.blind = *o
	l.blind.Candidates = slices.Clone(o.Candidates)
	for i := range 1 + len(o.Candidates) {
		p := place(&l.blind, i)
		load := *p.Load
		load.Backlog, load.Turnover = time.Hour, o.Deadline
		for j := range load.Openings {
			load.Openings[j] = scheduler.Opening{In: time.Hour * time.Duration(flag(j >= load.Free()))}
		}
		p.Run, p.Load = scheduler.RunTime{}, &load
	}
	return &l.blind
}
