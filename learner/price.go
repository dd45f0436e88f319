package learner

import (
	"maps"
	"math"
	"time"
)

// lightLoad is the busy share below which slots cost nothing, so that a lightly
// loaded node turns no call away.
const lightLoad = 0.5

// price learns what a slot-second is worth to later calls, from the calls that
// this node has lately had to pass on for want of a slot. Each counts for the
// reward that it would have got here and is not expected to get elsewhere.
type price struct {
	// since is when the present run of losses began.
	at, since time.Duration
	// reward and work decay with priceWindow. Work is in seconds for each slot.
	reward, work, slots float64
}

// prices holds one for each thing that calls have lately run short of.
type prices map[string]*price

func (all prices) of(now time.Duration, scarce string) *price {
	p := all[scarce]
	if p == nil {
		maps.DeleteFunc(all, func(_ string, old *price) bool { return now-old.at > 20*priceWindow })
		p = &price{at: now}
		all[scarce] = p
	}
	return p
}

const (
	priceWindow = 1500 * time.Millisecond
	// priceGain turns the lost work for each slot into the odds that a freed slot
	// is wanted: losing a third as much work as the node can do makes them even.
	priceGain = 2.8
)

func (p *price) decay(now time.Duration) {
	if dt := now - p.at; dt < 0 {
		*p = price{at: now, since: now}
	} else if dt > priceWindow/64 {
		keep := math.Exp(-float64(dt) / float64(priceWindow))
		p.at, p.reward, p.work = now, p.reward*keep, p.work*keep
	}
}

// missed records a lost chance, of 0 to 1, for a call of this weight and run time.
func (p *price) missed(now time.Duration, chance, weight float64, run time.Duration, slots int) {
	if chance <= 0 || run <= 0 {
		return
	}
	p.decay(now)
	p.slots = float64(max(slots, 1))
	if p.work < 0.01 {
		p.since = now
	}
	p.reward += chance * weight
	p.work += chance * run.Seconds()
}

// value is the reward per second of the lost calls, times the chance that a
// freed slot would have gone to one of them. It never exceeds what they pay, so
// the least valuable calls in the cluster are the ones at the margin.
func (p *price) value(now time.Duration, busy float64) float64 {
	p.decay(now)
	if p.work < 1e-9 || busy <= lightLoad {
		return 0
	}
	// Early in a run of losses the window is only partly filled. Dividing by all of
	// it would leave the price too low for the first seconds of an overload.
	filled := 1 - math.Exp(-float64(now-p.since+priceWindow/6)/float64(priceWindow))
	wanted := priceGain * p.work / (p.slots * filled * priceWindow.Seconds())
	return p.reward / p.work * wanted / (1 + wanted) * min(1, (busy-lightLoad)/0.2)
}
