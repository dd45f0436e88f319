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
	price   price
	scouted time.Duration

	// Index 0 is this node, and i+1 is candidate i.
	prospects [1 + scheduler.MaxCandidates]prospect
	slotOdds  [1 + scheduler.MaxCandidates]float64
	scores    [1 + scheduler.MaxCandidates]float64
	probes    []int
	blind     scheduler.Observation
}

func newLearn(f freeze) *learn {
	return &learn{learned: initialState(), freeze: f, scouted: -time.Hour}
}

func place(o *scheduler.Observation, i int) *scheduler.Place {
	if i == 0 {
		return &o.Local
	}
	return &o.Candidates[i-1]
}

func (l *learn) Decide(o *scheduler.Observation, rng *rand.Rand) scheduler.Choice {
	o = l.visible(o)
	var c call
	c.begin(o, o.Weight*l.boost(o.Type))
	places := 1 + min(len(o.Candidates), scheduler.MaxCandidates)
	l.probes = l.probes[:0]
	bestGain := l.assessAll(&c, places)

	var choice scheduler.Choice
	if o.Deadline == 0 {
		choice = l.quickest(&c, places, rng)
	} else if choice = l.likeliest(&c, places, bestGain, rng); choice.Action == scheduler.Reject && choice.Hold <= 0 {
		choice.Action, choice.Peer = l.late(&c, places, rng)
		choice.Late = !o.RejectLate || choice.Action == scheduler.Reject
	}
	if choice.Action != scheduler.Probe {
		l.scout(&c, places, &choice, rng)
	}
	choice.Weight, choice.Scores, choice.Probes = c.weight, l.scores[:places], l.probes
	return choice
}

// assessAll fills in the prospects and the chance of a slot at each place, and
// returns the best gain among them. A peer that cannot beat staying gets odds of 0.
func (l *learn) assessAll(c *call, places int) (bestGain float64) {
	here := &l.prospects[0]
	c.assess(&c.Local, here)
	l.scores[0], l.slotOdds[0] = math.NaN(), l.localOdds(c, here)
	if l.slotOdds[0] > 0 {
		bestGain = max(0, here.gain)
	}
	if places == 1 {
		return bestGain
	}
	accept, limit := l.learned.Accept.weights(c.Type), c.worthLeaving(here, l.slotOdds[0])
	for i := 1; i < places; i++ {
		p, pr := &c.Candidates[i-1], &l.prospects[i]
		l.scores[i] = math.NaN()
		if p.RTT+p.Run.Mean >= limit && !p.Run.Stale {
			l.slotOdds[i], pr.chance, pr.cost, pr.gain = 0, 0, 0, 0
			continue
		}
		c.assess(p, pr)
		l.slotOdds[i] = accept.chance(&pr.x)
		if pr.gain > bestGain {
			bestGain = pr.gain
		}
	}
	return bestGain
}

// worthLeaving is the round trip and run time from which a peer cannot beat this
// node, even if it is idle and free of charge.
func (c *call) worthLeaving(here *prospect, odds float64) time.Duration {
	if odds < 1 || c.Local.Failing > 0 {
		return scheduler.Never
	}
	if c.Deadline == 0 {
		return time.Duration(float64(here.wait+here.run.Mean)/awayMargin) + 1
	}
	if short := 1 - here.gain - messageCost*leastJitter; short < latencyCost {
		return time.Duration(short / c.delayCost)
	}
	return scheduler.Never
}

// localOdds is the chance that the call gets a slot if it stays.
func (l *learn) localOdds(c *call, pr *prospect) float64 {
	switch load := c.Local.Load; {
	case !c.Local.Usable || load.Full:
		return 0
	case load.Free() > 0 || c.Deadline == 0:
		return 1
	case c.TriesLeft == 0 && c.Local.Refused:
		return 0
	}
	w := l.learned.Wait.weights(c.Type)
	return w.chance(&pr.x)
}

// likeliest makes the choice with the highest expected reward, or rejects if
// none has any.
func (l *learn) likeliest(c *call, places int, bestGain float64, rng *rand.Rand) scheduler.Choice {
	best, bestScore, bestFallback := -1, 0.0, 0.0
	var rescue rescue
	var bestAfter afterTry
	for i := range places {
		pr, odds := &l.prospects[i], l.slotOdds[i]
		if odds == 0 {
			continue
		}
		// A place without gain cannot be chosen, and a free slot needs no second try.
		score, fallback, after := pr.gain, 0.0, afterTry{}
		if pr.gain > 0 && odds < 1 {
			// A wait that fails has used up the time until the slot was due, at least.
			lost := pr.rtt + pr.wait/2
			if i == 0 {
				lost = max(pr.wait, c.patience(pr)/2)
			}
			if !rescue.ready {
				rescue.prepare(c, &l.learned.Rescue)
			}
			after, fallback = rescue.after(lost)
			fallback *= bestGain
			// Hoping to be refused is no plan: a place counts for its gain at most.
			score = odds*pr.gain + (1-odds)*min(fallback, pr.gain)
		}
		if i > 0 {
			score -= messageCost * (leastJitter + (mostJitter-leastJitter)*rng.Float64())
		}
		if l.scores[i] = score; score > bestScore {
			best, bestScore, bestFallback, bestAfter = i, score, fallback, after
		}
	}
	if best < 0 || bestGain < lateReward || best > 0 && bestScore < searchCost*float64(c.Tries)*l.prospects[best].cost {
		l.passOn(c, 0)
		return l.outbid(c, places)
	}
	if best > 0 {
		l.passOn(c, bestScore/bestGain)
	}
	note := memo{value: bestScore, bestGain: bestGain, place: l.prospects[best].x, after: bestAfter.features()}
	if cell, ok := l.worthProbing(c, places, best, bestGain-bestScore, rng); ok {
		note.kind, note.cell = memoProbe, cell
		return scheduler.Choice{Action: scheduler.Probe, Memo: note.pack()}
	}
	pr := &l.prospects[best]
	if best > 0 {
		if note.kind = memoForward; c.Candidates[best-1].Refused {
			bestFallback *= secondThoughts
		}
		return scheduler.Choice{Action: scheduler.Forward, Peer: best - 1, Fallback: bestFallback * c.weight, Memo: note.pack()}
	}
	if note.kind = memoRun; c.Local.Load.Free() == 0 {
		note.kind = memoWait
	}
	return scheduler.Choice{Action: scheduler.Local, Patience: c.patience(pr), Due: pr.due, Memo: note.pack()}
}

// outbid rejects a call that gains nothing anywhere. If that is only because of
// the price, it first waits a little: news comes with other calls, for free.
func (l *learn) outbid(c *call, places int) scheduler.Choice {
	choice := scheduler.Choice{Action: scheduler.Reject}
	if !slices.ContainsFunc(l.prospects[:places], func(pr prospect) bool { return pr.chance > 0.5 }) {
		return choice
	}
	choice.Memo = (&memo{kind: memoOutbid}).pack()
	dear := slices.ContainsFunc(l.prospects[:places], func(pr prospect) bool { return pr.cost > lateReward })
	pause := min(c.Deadline-c.usual.Mean, c.usual.Mean) / looks
	if dear && c.TriesLeft > 1 && c.budget(c.nearRTT)-pause > c.usual.Quantile(2) {
		choice.Hold = pause
	}
	return choice
}

// late finds a free slot, cheap enough for a call that will miss its deadline,
// or whose function has been failing everywhere.
func (l *learn) late(c *call, places int, rng *rand.Rand) (action scheduler.Action, peer int) {
	best := 0.0
	for i := range places {
		p, pr := place(c.Observation, i), &l.prospects[i]
		odds := l.slotOdds[i]
		if i == 0 && p.Load.Free() == 0 || p.Refused && i > 0 || c.RejectLate && !pr.fits {
			continue
		}
		score := odds * (lateReward*(1-0.9*p.Failing) - pr.cost)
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
func (l *learn) quickest(c *call, places int, rng *rand.Rand) scheduler.Choice {
	here := &l.prospects[0]
	best, lowest := -1, math.Inf(1)
	for i := range places {
		p, pr, odds := place(c.Observation, i), &l.prospects[i], l.slotOdds[i]
		if odds == 0 || i > 0 && p.Refused {
			continue
		}
		run := pr.run.Mean
		if pr.run.Stale && pr.wait == 0 {
			run = min(run, c.usual.Mean) // It may have become quicker; only a call can tell.
		}
		latency := seconds(pr.rtt + pr.wait + run)
		if i > 0 {
			// A refusal costs a round trip.
			latency = latency*(awayMargin+0.05*rng.Float64()) + seconds(pr.rtt)*(1-odds)/odds
		}
		// A failure is worse than any wait.
		latency += p.Failing * 60
		if l.scores[i] = 1 / (1 + 10*latency); latency < lowest {
			best, lowest = i, latency
		}
	}
	if best <= 0 {
		return scheduler.Choice{Action: scheduler.Local, Due: here.due}
	}
	pr := &l.prospects[best]
	note := memo{kind: memoForward, place: pr.x}
	choice := scheduler.Choice{Action: scheduler.Forward, Peer: best - 1, Memo: note.pack()}
	if l.slotOdds[0] > 0 && c.Local.Failing == 0 {
		// The peer should keep the call only if it beats staying here.
		choice.Patience = max(1, here.wait+here.run.Mean-pr.rtt-pr.run.Mean)
	}
	return choice
}

func seconds(d time.Duration) float64 { return float64(d) * 1e-9 }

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
