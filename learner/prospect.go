package learner

import (
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

const (
	// latencyCost prefers the quicker of two places that are equally safe. It is
	// the share of its weight that a call gives up by using its whole deadline.
	latencyCost = 0.01
	// queueCost is the share of its gain that a call gives up to avoid a queue of one call for each slot.
	queueCost = 0.15
	// clientMargin is kept in hand for the client's own way to the node and back,
	// which the node cannot see.
	clientMargin = 750 * time.Microsecond
	// A call plans for a run time of plannedZ deviations above the median. It gives
	// up waiting when one of giveUpZ no longer fits, or of up to dearZ more where
	// slots are dear and other calls would use them better.
	plannedZ, giveUpZ, dearZ = 1.4, 0.25, 1.2
	// A free slot costs half once it has been idle for a call's run time over this.
	idleDiscount = 10
)

// call is one decision's view of the call. Rewards are in units of its weight.
type call struct {
	*scheduler.Observation
	weight float64
	// usual and nearRTT stand in for what is not known of a place.
	usual   scheduler.RunTime
	nearRTT time.Duration
	// quick is a short run of the usual kind, for [call.after].
	quick time.Duration
}

func newCall(o *scheduler.Observation, weight float64) call {
	c := call{Observation: o, weight: weight, usual: o.Local.Run}
	for i := range o.Candidates {
		p := &o.Candidates[i]
		if p.RTT > 0 && (c.nearRTT == 0 || p.RTT < c.nearRTT) {
			c.nearRTT = p.RTT
		}
		if p.Run.Mean > 0 && (c.usual.Mean == 0 || p.Run.Mean < c.usual.Mean) {
			c.usual = p.Run
		}
	}
	if elsewhere := len(o.Candidates) > 0 || o.Offer.Deadline > 0; c.usual.Mean == 0 && elsewhere && !o.Local.Refused {
		// Until a call has ended, assume that the deadline leaves little room. A free
		// slot elsewhere then beats a long wait here, unless none has been found.
		c.usual = guess(o.Deadline)
	}
	if c.nearRTT == 0 {
		c.nearRTT = time.Millisecond
	}
	return c
}

// guess is a run time that just fits the deadline.
func guess(deadline time.Duration) scheduler.RunTime {
	return scheduler.RunTime{Mean: deadline / 4 * 3, Spread: 0.1}
}

// prospect is what a call can expect of one place.
type prospect struct {
	rtt, wait time.Duration
	run       scheduler.RunTime
	// due is its position in the queue there; see [scheduler.Choice.Due].
	due time.Duration
	// chance is that of a timely answer if it starts after wait. Cost is the
	// worth of the slot time to others, and gain the balance.
	chance, cost, gain float64
	// fits is set if it would probably be on time, failures aside.
	fits bool
	// idle is how many slots should be free on arrival, and justIdle the chance
	// of one that has only just come free. Coming is how many should open within
	// the call's slack, and anyComing the chance of at least one.
	idle, justIdle, coming, anyComing float64
	// x are the features that predict whether it gets a slot there.
	x features
}

// noDeadlineDue lets a call without a deadline queue as if it had a loose one.
const noDeadlineDue = time.Second

// assess works out the call's prospect at a place.
func (c *call) assess(p *scheduler.Place, pr *prospect) {
	*pr = prospect{rtt: p.RTT, run: p.Run}
	local, load := p == &c.Local, p.Load
	if !local && pr.rtt == 0 {
		pr.rtt = c.nearRTT
	}
	if pr.run.Mean == 0 && (!local || load.Free() == 0) {
		pr.run = c.usual
		if !local && !c.RejectLate && c.Deadline > 0 && c.usual.Mean > c.Deadline {
			// The places that are known may only be short of cores. One call will tell.
			pr.run = guess(c.Deadline)
		}
	}
	budget := c.budget(pr.rtt)
	if c.Deadline == 0 {
		budget = noDeadlineDue + pr.run.Mean
	}
	slack := max(0, budget-pr.run.Quantile(plannedZ))
	// A call is due when it must start, plus its run time per unit of reward:
	// of two calls that must start soon, the cheaper goes first.
	pr.due = max(1, budget-pr.run.Mean+time.Duration(float64(pr.run.Mean)/c.weight))

	arrival, turnover := p.Age+pr.rtt/2, max(load.Turnover, pr.run.Mean/4, time.Millisecond)
	if load.Slots > 0 {
		pr.findOpenings(load, p.Sent, arrival, slack, turnover)
	}
	// A call that gets a slot at all gets it before its patience ends.
	planned := min(pr.wait, slack)
	pr.chance = pr.run.Within(budget - planned)
	if pr.run.Stale && pr.wait == 0 {
		pr.chance = max(pr.chance, scheduler.RunTime{}.Within(budget))
	}
	pr.fits = pr.chance > 0.5
	pr.chance *= 1 - p.Failing

	// Prices fade with age, and the last free slot costs more than one of many.
	price := load.Price * ratio(priceWindow, p.Age)
	if load.Queued > 0 {
		// A queue is demand that the price there may have yet to show, as at a node
		// that has just joined a busy cluster.
		price = max(price, c.Local.Load.Price)
	}
	pr.cost = price * pr.run.Mean.Seconds() / c.weight / (1 + float64(max(0, load.Free()-p.Sent-1)))
	if load.Free() > p.Sent {
		// A slot that stands free is evidently not wanted. This keeps a steady, small
		// reserve for the calls that cannot wait, which a price alone does not.
		pr.cost *= ratio(turnover/idleDiscount, load.IdleFor+arrival)
	}
	pr.gain = (pr.chance - pr.cost) * (1 - queueCost*min(3, float64(load.Queued)/float64(max(load.Slots, 1))))
	if c.Deadline > 0 {
		pr.gain -= latencyCost * min(1, float64(pr.rtt+planned+pr.run.Mean)/float64(c.Deadline))
	}
	pr.x[xBias], pr.x[xRefused] = 1, flag(p.Refused)
	if load.Slots > 0 {
		pr.describe(p, arrival, slack, turnover)
	} else {
		pr.x[xBusy] = min(1, float64(p.Sent)/4)
	}
}

// findOpenings works out what a call finds that reaches the place at arrival,
// counted from when its load was measured.
func (pr *prospect) findOpenings(load *scheduler.Load, sent int, arrival, slack, turnover time.Duration) {
	if free := load.Free() - sent; free >= len(load.Openings)-1 {
		pr.idle, pr.justIdle = float64(free)*ratio(turnover, arrival), ratio(turnover/8, arrival)
		return
	}
	none, first := 1.0, time.Duration(-1)
	for _, opening := range &load.Openings {
		if opening.Claimed && opening.Due <= arrival+pr.due {
			continue
		}
		before := opensBy(opening, arrival)
		if opening.Claimed && before > 0.9 {
			continue
		}
		if sent > 0 {
			sent--
			continue
		}
		if first < 0 || none == 1 && pr.idle < 0.1 {
			first = opening.In
		}
		by := opensBy(opening, arrival+slack)
		if by == 0 {
			break
		}
		none *= 1 - (by - before)
		pr.coming += by - before
		if !opening.Claimed {
			// The longer a slot has stood free, the likelier that another call took it.
			pr.idle += before * ratio(turnover, arrival-opening.In)
			pr.justIdle = max(pr.justIdle, before*ratio(turnover/8, arrival-opening.In))
		}
	}
	if first < 0 {
		last := max(load.Backlog, load.Openings[len(load.Openings)-1].In)
		first = last + load.Turnover*time.Duration(sent)/time.Duration(load.Slots)
		pr.coming = opensBy(scheduler.Opening{In: first, Doubt: first / 3}, arrival+slack)
		none = 1 - pr.coming
	}
	pr.anyComing, pr.wait = 1-none, max(0, first-arrival)
}

// opensBy is the chance that the opening has come by the given time. A cubic
// stands in for the normal distribution.
func opensBy(opening scheduler.Opening, t time.Duration) float64 {
	reach := 5 * opening.Doubt / 2
	if t >= opening.In+reach {
		return 1
	}
	if t <= opening.In-reach {
		return 0
	}
	smooth := func(t time.Duration) float64 {
		u := max(0, float64(t-opening.In+reach)/float64(2*reach))
		return u * u * (3 - 2*u)
	}
	return (smooth(t) - smooth(0)) / (1 - smooth(0))
}

// The features of a place. Those about its openings fade with the age of the
// news, which leaves the general ones.
const (
	xBias = iota
	xBusy
	xReach
	xCost
	xRefused
	xFresh
	xIdle
	xMoreIdle
	xJustIdle
	xComing
	xMoreComing
	xJustComing
)

func (pr *prospect) describe(p *scheduler.Place, arrival, slack, turnover time.Duration) {
	x, load := &pr.x, p.Load
	fresh := ratio(turnover, arrival)
	x[xBusy] = (load.Busy - 0.75) * 4 * ratio(2*priceWindow, p.Age)
	x[xReach] = ratio(slack, turnover/time.Duration(load.Slots))
	x[xCost] = min(1, pr.cost)
	x[xFresh] = fresh * fresh * (1 + flag(load.Full))
	x[xIdle] = min(1, pr.idle)
	x[xMoreIdle] = min(2, max(0, pr.idle-1))
	x[xJustIdle] = pr.justIdle
	x[xComing] = fresh * pr.anyComing
	x[xMoreComing] = fresh * min(1, pr.coming-pr.anyComing)
	x[xJustComing] = ratio(turnover/8, arrival) * pr.anyComing
}

// ratio is a/(a+b): near 1 while b is small beside a, and falling to 0.
func ratio(a, b time.Duration) float64 {
	if a <= 0 {
		return 0
	}
	return float64(a) / (float64(a) + float64(max(b, 0)))
}

func flag(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// patience is how long the call may wait at the place and still be worth a slot.
func (c *call) patience(pr *prospect) time.Duration {
	if c.Deadline == 0 {
		return 0
	}
	return max(1, c.budget(pr.rtt)-pr.run.Quantile(giveUpZ+dearZ*min(1, pr.cost)))
}

// budget is the time that the call has for waiting and running at a place.
func (c *call) budget(rtt time.Duration) time.Duration {
	return c.Left - rtt - min(clientMargin, c.Deadline/50)
}
