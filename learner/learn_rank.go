package learner

import (
	"math/rand/v2"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// nearEnough is a lead in score that is not worth looking for. Among peers that are
// alike and have room, it ends the search after a few.
const nearEnough = 0.003

// ranking is the search for the best place for a call with a deadline.
type ranking struct {
	rescue rescue
	// scored lists the places that were not passed over.
	scored [1 + scheduler.MaxCandidates]uint8
	count  int
	// bar is a score that the best place is sure to reach.
	bar, bestGain float64
}

// rank scores the places, and returns the best, or -1 if none has a positive
// score, and the best gain among them. It passes over a peer whose ceiling is
// hardly better than a score that it already has, which is true of most.
func (l *learn) rank(c *call, rng *rand.Rand) (best int, bestGain float64) {
	var r ranking
	here := &l.prospects[0]
	if here.odds > 0 {
		l.enter(c, &r, 0)
	}
	// An idle peer that is both the nearest and the quickest would score this.
	ideal := 1 - c.delayCost*float64(min(c.nearRTT+c.usual.Mean, c.Deadline)) - leastJitter*messageCost
	if here.odds < 1 || r.bar < ideal {
		l.enterPeers(c, &r, rng)
	}
	best, bestScore := -1, 0.0
	for _, i := range r.scored[:r.count] {
		if l.scores[i] = l.prospects[i].score(r.bestGain); l.scores[i] > bestScore {
			best, bestScore = int(i), l.scores[i]
		}
	}
	return best, r.bestGain
}

func (l *learn) enterPeers(c *call, r *ranking, rng *rand.Rand) {
	// The most promising goes first, to raise the bar early.
	first, highest := 0, r.bar
	for i := 1; i < c.places; i++ {
		pr := &l.prospects[i]
		c.outline(&c.Candidates[i-1], pr)
		pr.toll = messageCost * (leastJitter + (mostJitter-leastJitter)*rng.Float64())
		if pr.ceiling-pr.toll > highest {
			first, highest = i, pr.ceiling-pr.toll
		}
	}
	if first == 0 {
		return
	}
	l.enter(c, r, first)
	for i := 1; i < c.places; i++ {
		if pr := &l.prospects[i]; i != first && pr.ceiling-pr.toll > r.bar+nearEnough {
			l.enter(c, r, i)
		}
	}
}

// enter adds place i to the ranking.
func (l *learn) enter(c *call, r *ranking, i int) {
	pr := l.assess(c, i)
	// A place without gain cannot be chosen, and a free slot needs no second try.
	if pr.gain > 0 && pr.odds < 1 {
		if !r.rescue.ready {
			r.rescue.prepare(c, &l.learned.Rescue)
		}
		// A wait that fails has used up the time until the slot was due, at least.
		lost := pr.rtt + pr.wait/2
		if i == 0 {
			lost = max(pr.wait, c.patience(pr)/2)
		}
		pr.after, pr.rescued = r.rescue.after(lost)
	}
	r.scored[r.count], r.count = uint8(i), r.count+1
	// A score can only rise with bestGain, so the bar is never too high.
	if pr.gain > r.bestGain {
		r.bestGain = pr.gain
	}
	if score := pr.score(r.bestGain); score > r.bar {
		r.bar = score
	}
}

// afterTry describes a call's position once a try has failed. It is zero when no
// further try could be on time.
type afterTry struct {
	// Each is from 0 to 1, and grows with the tries that it has time for, with its
	// slack, or with the tries that it has made.
	triesLeft, slack, tried float64
}

// rescue forecasts what a failed try leaves of one call's chance. It holds the
// terms that are the same for all places.
type rescue struct {
	ready   bool
	weights features // a bias, then one for each field of an afterTry
	// slack is what the call can spare now, beside a short run of the usual kind.
	slack, nearRTT              time.Duration
	triesLeft, tried, slackUnit float64
}

func (r *rescue) prepare(c *call, m *model) {
	r.ready = true
	if c.TriesLeft <= 1 || len(c.Candidates) == 0 {
		return
	}
	r.weights, r.slack, r.nearRTT = m.weights(c.Type), c.Left-c.usual.Quantile(-1), c.nearRTT
	r.triesLeft, r.tried = ratio(float64(c.TriesLeft-1), 4), ratio(float64(c.Tries), 3)
	r.slackUnit = float64(c.usual.Mean) / 4
}

// after returns the call's position if a try fails and takes that long, and its
// chance of being on time from there.
func (r *rescue) after(lost time.Duration) (afterTry, float64) {
	if r.slack-lost <= r.nearRTT {
		return afterTry{}, 0
	}
	slack, w := float64(r.slack-lost), &r.weights
	a := afterTry{min(ratio(slack, 4*float64(r.nearRTT)), r.triesLeft), ratio(slack, r.slackUnit), r.tried}
	return a, logistic(w[0] + w[3]*a.tried + w[1]*a.triesLeft + w[2]*a.slack)
}
