package learner

import (
	"cmp"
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
	// In a standing queue it gives up at standingZ, since a safer call is ready to take the slot.
	standingZ = 2.7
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
	// usable is the time left, less the client's margin.
	usable time.Duration
	// perWeight is 1/weight, and delayCost the latencyCost of a nanosecond.
	perWeight, delayCost float64
	// places counts this node and the candidates.
	places int
}

func (c *call) begin(o *scheduler.Observation, weight float64) {
	usual, nearRTT := &o.Local.Run, time.Duration(0)
	for i := range o.Candidates {
		p := &o.Candidates[i]
		// As unsigned numbers less one, the zeros that mean unknown are the largest.
		if uint64(p.RTT-1) < uint64(nearRTT-1) {
			nearRTT = p.RTT
		}
		if uint64(p.Run.Mean-1) < uint64(usual.Mean-1) {
			usual = &p.Run
		}
	}
	c.Observation, c.weight, c.perWeight, c.delayCost = o, weight, 1/weight, 0
	c.usual, c.nearRTT, c.usable = *usual, cmp.Or(nearRTT, time.Millisecond), o.Left-min(clientMargin, o.Deadline/50)
	c.places = 1 + min(len(o.Candidates), scheduler.MaxCandidates)
	if o.Deadline > 0 {
		c.delayCost = latencyCost / float64(o.Deadline)
	}
	if elsewhere := len(o.Candidates) > 0 || o.Offer.Deadline > 0; c.usual.Mean == 0 && elsewhere && !o.Local.Refused {
		// Until a call has ended, assume that the deadline leaves little room. A free
		// slot elsewhere then beats a long wait here, unless none has been found.
		c.usual = guess(o.Deadline)
	}
}

// guess is a run time that just fits the deadline.
func guess(deadline time.Duration) scheduler.RunTime {
	return scheduler.RunTime{Mean: deadline / 4 * 3, Spread: 0.1}
}

// prospect is what a call can expect of one place. [call.outline] fills in the cheap
// part, which is enough to rule most places out, and [call.assess] the rest.
type prospect struct {
	rtt time.Duration
	run scheduler.RunTime
	// arrival is when the call gets there, counted from when the load was measured.
	arrival time.Duration
	// turnover is about how long a call holds a slot there, in nanoseconds.
	turnover float64
	// cost is the worth of the slot time to others, and unqueued the share of a gain
	// that the queue there leaves.
	cost, unqueued float64
	// ceiling is the gain if the call starts at once and is quick enough.
	ceiling float64
	// toll is the cost of the message to a peer, with its jitter, for [learn.rank].
	toll float64
	// assessed is set once the forecast is filled in.
	assessed bool
	forecast
}

type forecast struct {
	// Slack is how long the call can wait, and still expect to be on time.
	wait, slack time.Duration
	// due is its position in the queue there; see [scheduler.Choice.Due].
	due time.Duration
	// chance is that of a timely answer if it starts after wait, and gain what is
	// left of that after the costs.
	chance, gain float64
	// fits is set if it would probably be on time, failures aside.
	fits bool
	// idle is how many slots should be free on arrival, and justIdle the chance
	// of one that has only just come free. Coming is how many should open within
	// the call's slack, and anyComing the chance of at least one.
	idle, justIdle, coming, anyComing float64
	// fresh falls from 1 as the news ages by a turnover, and veryFresh by an eighth of one.
	fresh, veryFresh float64
	// odds is the chance that it gets a slot there, and x the features that predict it.
	odds float64
	x    features
	// If it gets none, after is its position, and rescued its chance from there.
	after   afterTry
	rescued float64
}

// score is the reward to expect from trying the place.
func (pr *prospect) score(bestGain float64) float64 {
	// Hoping to be refused is no plan: a place counts for its gain at most.
	return pr.odds*pr.gain + (1-pr.odds)*min(pr.rescued*bestGain, pr.gain) - pr.toll
}

// noDeadlineDue lets a call without a deadline queue as if it had a loose one.
const noDeadlineDue = time.Second

// outline begins the call's prospect at a place.
func (c *call) outline(p *scheduler.Place, pr *prospect) {
	pr.rtt, pr.run, pr.assessed = p.RTT, p.Run, false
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
	pr.arrival = max(0, p.Age+pr.rtt/2)
	pr.turnover = float64(max(load.Turnover, pr.run.Mean/4, time.Millisecond))

	// Prices fade with age.
	price := load.Price * ratio(float64(priceWindow), float64(max(0, p.Age)))
	if load.Queued > 0 {
		// A queue is demand that the price there may have yet to show, as at a node
		// that has just joined a busy cluster.
		price = max(price, c.Local.Load.Price)
	}
	if free := load.Free() - p.Sent; free > 0 && price > 0 {
		// The last free slot costs more than one of many, and a slot that stands free is
		// evidently not wanted. This keeps a steady, small reserve for the calls that
		// cannot wait, which a price alone does not.
		price *= ratio(pr.turnover, idleDiscount*float64(max(0, load.IdleFor+pr.arrival))) / float64(free)
	}
	slots := max(load.Slots, 1)
	pr.cost = price * seconds(pr.run.Mean) * c.perWeight
	pr.unqueued = 1 - queueCost*float64(min(load.Queued, 3*slots))/float64(slots)
	pr.ceiling = c.gain(pr, 1-p.Failing, 0)
}

// gain is what a slot is worth to the call, with that chance of being on time after that wait.
func (c *call) gain(pr *prospect, chance float64, wait time.Duration) float64 {
	return (chance-pr.cost)*pr.unqueued - c.delayCost*float64(min(pr.rtt+wait+pr.run.Mean, c.Deadline))
}

// assess fills in an outlined prospect's forecast, but for the terms that need a model.
func (c *call) assess(p *scheduler.Place, pr *prospect) {
	pr.assessed, pr.forecast = true, forecast{}
	budget := c.budget(pr.rtt)
	if c.Deadline == 0 {
		budget = noDeadlineDue + pr.run.Mean
	}
	// A call is due when it must start, plus its run time per unit of reward:
	// of two calls that must start soon, the cheaper goes first.
	pr.due = max(1, budget-pr.run.Mean+time.Duration(float64(pr.run.Mean)*c.perWeight))
	if c.Deadline == 0 && p == &c.Local && p.Load.Free() > 0 {
		return // It starts at once, and cannot be late.
	}
	pr.slack = max(0, budget-pr.run.Quantile(plannedZ))
	pr.fresh, pr.veryFresh = ratio(pr.turnover, float64(pr.arrival)), ratio(pr.turnover/8, float64(pr.arrival))
	pr.findOpenings(p)
	pr.describe(p)
	if c.Deadline == 0 {
		return
	}
	// A call that gets a slot at all gets it before its patience ends.
	planned := min(pr.wait, pr.slack)
	pr.chance = pr.run.Within(budget - planned)
	if pr.run.Stale && pr.wait == 0 && budget > 0 {
		pr.chance = 1
	}
	pr.fits = pr.chance > 0.5
	pr.chance *= 1 - p.Failing
	pr.gain = c.gain(pr, pr.chance, planned)
}

// findOpenings works out which slots the call finds free or coming, and its wait.
func (pr *prospect) findOpenings(p *scheduler.Place) {
	load, sent, arrival, slack, turnover := p.Load, p.Sent, pr.arrival, pr.slack, pr.turnover
	if load.Slots == 0 {
		return
	}
	if free := load.Free() - sent; free >= len(load.Openings)-1 {
		pr.idle, pr.justIdle = float64(free)*pr.fresh, pr.veryFresh
		return
	}
	none, first := 1.0, time.Duration(-1)
	for i := range load.Openings {
		opening := &load.Openings[i]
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
		if before < 1 {
			by := opensBy(opening, arrival+slack)
			if by == 0 {
				break
			}
			none *= 1 - (by - before)
			pr.coming += by - before
		}
		if !opening.Claimed && before > 0 {
			// The longer a slot has stood free, the likelier that another call took it.
			stood := float64(max(0, arrival-opening.In))
			pr.idle += before * ratio(turnover, stood)
			pr.justIdle = max(pr.justIdle, before*ratio(turnover/8, stood))
		}
	}
	if first < 0 {
		last := max(load.Backlog, load.Openings[len(load.Openings)-1].In)
		first = last + load.Turnover*time.Duration(sent)/time.Duration(load.Slots)
		pr.coming = opensBy(&scheduler.Opening{In: first, Doubt: first / 3}, arrival+slack)
		none = 1 - pr.coming
	}
	pr.anyComing, pr.wait = 1-none, max(0, first-arrival)
}

// opensBy is the chance that the opening has come by the given time.
func opensBy(opening *scheduler.Opening, t time.Duration) float64 {
	if 2*(t-opening.In) >= 5*opening.Doubt {
		return 1
	}
	return mayOpenBy(opening, t)
}

// mayOpenBy is opensBy before the opening is certain. A cubic that spans 2.5
// deviations each way stands in for the normal distribution.
func mayOpenBy(opening *scheduler.Opening, t time.Duration) float64 {
	earliest := opening.In - 5*opening.Doubt/2
	if t <= earliest {
		return 0
	}
	perSpan := 1 / float64(5*opening.Doubt)
	smooth := func(u float64) float64 { return u * u * (3 - 2*u) }
	by := smooth(float64(t-earliest) * perSpan)
	if earliest >= 0 {
		return by
	}
	// It had not come when the load was measured.
	past := smooth(float64(-earliest) * perSpan)
	return (by - past) / (1 - past)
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

// describe fills in the features.
func (pr *prospect) describe(p *scheduler.Place) {
	x, load := &pr.x, p.Load
	x[xBias], x[xRefused] = 1, flag(p.Refused)
	if load.Slots == 0 {
		x[xBusy] = min(1, float64(p.Sent)/4)
		return
	}
	x[xBusy] = (load.Busy - 0.75) * 4 * ratio(float64(2*priceWindow), float64(max(0, p.Age)))
	x[xReach] = ratio(float64(pr.slack)*float64(load.Slots), pr.turnover)
	x[xCost] = min(1, pr.cost)
	x[xFresh] = pr.fresh * pr.fresh * (1 + flag(load.Full))
	x[xIdle] = min(1, pr.idle)
	x[xMoreIdle] = min(2, pr.idle-x[xIdle])
	x[xJustIdle] = pr.justIdle
	x[xComing] = pr.fresh * pr.anyComing
	x[xMoreComing] = pr.fresh * min(1, pr.coming-pr.anyComing)
	x[xJustComing] = pr.veryFresh * pr.anyComing
}

// ratio is near 1 while b is small beside a, and falls to 0. Neither may be
// negative, and one must be positive.
func ratio(a, b float64) float64 { return a / (a + b) }

func flag(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func seconds(d time.Duration) float64 { return float64(d) * 1e-9 }

// patience is how long the call may wait at the place and still be worth a slot.
func (c *call) patience(pr *prospect) time.Duration {
	if c.Deadline == 0 {
		return 0
	}
	load := c.Local.Load
	dear := min(1, pr.cost)
	// A queue stands if it is long beside the slots, and is either dear or long beside the deadline.
	standing := min(1, float64(load.Queued)/float64(max(1, load.Slots))) * min(1, 2*(dear+float64(load.Backlog)/float64(c.Deadline)))
	z := giveUpZ + dearZ*dear
	return max(1, c.budget(pr.rtt)-pr.run.Quantile(z+(standingZ-z)*standing))
}

// budget is the time that the call has for waiting and running at a place.
func (c *call) budget(rtt time.Duration) time.Duration {
	return c.usable - rtt
}
