package learner

import (
	"math/rand/v2"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// The value of a probe is tabulated by how unsure the best place is, and by how
// many round trips the call can spare.
const (
	doubtLevels, spareLevels = 3, 3
	probeCells               = doubtLevels * spareLevels
)

const (
	probeWidth = 4
	// probeCost is the reward that a probe must be expected to add. It is high
	// because the other way to ask a peer, sending it the call, may also place it.
	probeCost = 0.06
	// probeExploration is the share of decisions that probe although it does not
	// seem to pay, in case that has changed.
	probeExploration = 0.005
	// Peers not heard from for scoutAge are asked in the background, one in each
	// scoutGap at most.
	scoutAge, scoutGap = time.Second, 100 * time.Millisecond
)

// worthProbing decides whether fresh news would add more than it costs, when
// the best place has these odds of a slot, and falls short of the best gain by
// atRisk. If so it lists whom to ask.
func (l *learn) worthProbing(c *call, odds, atRisk float64, rng *rand.Rand) (cell int, ok bool) {
	if c.Probed || c.places < 3 || odds > 0.9 {
		return 0, false
	}
	spare := float64(c.Left-c.usual.Quantile(plannedZ)) / float64(c.nearRTT)
	if spare < 2 {
		return 0, false
	}
	cell = level(odds, 0.3, 0.6)*spareLevels + level(spare, 5, 15)
	if l.learned.probeGain(c.Type)[cell]*atRisk < probeCost && (l.freeze != freezeNothing || rng.Float64() >= probeExploration) {
		return 0, false
	}
	// Ask the peers whose answer could most change the choice: those of high gain
	// whose news is old. An answer must come within a quarter of the slack.
	var worth [1 + scheduler.MaxCandidates]float64
	for i := 1; i < c.places; i++ {
		p, pr := place(c.Observation, i), l.assess(c, i)
		if pr.rtt <= 2*c.nearRTT || float64(pr.rtt) < spare*float64(c.nearRTT)/4 {
			stale := 1.0
			if p.Load.Turnover > 0 {
				stale -= ratio(float64(p.Load.Turnover)/4, float64(max(0, p.Age)))
			}
			worth[i] = pr.gain * stale * (pr.odds + 0.1*rng.Float64())
		}
	}
	for range probeWidth {
		next := 0
		for i := range c.places {
			if worth[i] > worth[next] {
				next = i
			}
		}
		if next == 0 {
			break
		}
		l.probes, worth[next] = append(l.probes, next-1), 0
	}
	if len(l.probes) < 2 {
		l.probes = l.probes[:0] // forwarding to one peer tells as much, sooner
		return 0, false
	}
	return cell, true
}

func level(v, low, high float64) int { return int(flag(v >= low) + flag(v >= high)) }

// scout asks one long-unheard peer in the background. That finds near, fast and
// mended peers without risking a call on them.
func (l *learn) scout(c *call, choice *scheduler.Choice, rng *rand.Rand) {
	if since := c.Now - l.scouted; c.places == 1 || since >= 0 && since < scoutGap {
		return
	}
	first := rng.IntN(c.places - 1)
	for n := range c.places - 1 {
		i := (first + n) % (c.places - 1)
		p := &c.Candidates[i]
		if (p.RTT == 0 || p.Age > scoutAge) && (choice.Action != scheduler.Forward || choice.Peer != i) {
			l.probes, l.scouted = append(l.probes, i), c.Now
			return
		}
	}
}
