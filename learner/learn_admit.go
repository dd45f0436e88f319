package learner

import (
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// Admit keeps a call from a peer if it can expect more here than it would after
// a refusal.
func (l *learn) Admit(o *scheduler.Observation) scheduler.Choice {
	o = l.visible(o)
	var c call
	c.begin(o, max(o.Weight, 1e-9))
	c.TriesLeft = 1
	c.outline(&o.Local, &l.prospects[0])
	pr := l.assess(&c, 0)
	choice := scheduler.Choice{Action: scheduler.Local, Due: pr.due, Patience: c.patience(pr), Late: o.Offer.Late}
	fallback := o.Offer.Fallback / c.weight

	var keep bool
	switch patience := o.Offer.Patience; {
	case o.Deadline == 0:
		choice.Patience = 2 * patience
		keep = patience == 0 || pr.wait <= patience && o.Local.Failing == 0
	case o.Offer.Late:
		keep = pr.cost < lateReward
	case pr.gain < lateReward && o.Offer.Fallback == 0 && pr.cost < lateReward && o.Local.Load.Busy < lightLoad:
		// The sender knows no better place, and the slot is not missed.
		keep, choice.Late = true, !pr.fits || o.Local.Load.Free() == 0
	default:
		if patience > 0 {
			choice.Patience = min(choice.Patience, patience)
		}
		// A wait that fails leaves the call a part of its chance elsewhere.
		remains := fallback * waitRemains * (1 - min(1, float64(pr.wait)/float64(choice.Patience)))
		hopeless := o.Local.Load.Free() == 0 && pr.coming < 0.01
		keep = !hopeless && pr.gain > 0 && pr.odds*pr.gain+(1-pr.odds)*remains >= fallback-tolerance
		if !keep {
			l.passOn(&c, fallback)
		}
	}
	if !keep {
		choice.Action = scheduler.Reject
	}
	return choice
}

// Price implements [scheduler.Keeper].
func (l *learn) Price(now time.Duration, busy float64) float64 {
	return l.PriceOf(now, scheduler.ScarceSlots, busy)
}

// PriceOf implements [scheduler.Pricer].
func (l *learn) PriceOf(now time.Duration, scarce string, busy float64) float64 {
	if busy > lightLoad {
		if p := l.prices[scarce]; p != nil {
			return p.value(now, busy)
		}
	}
	return 0
}

// passOn tells the price that this node lacked a slot for the call, which has
// the given chance elsewhere.
func (l *learn) passOn(c *call, elsewhere float64) {
	here := &c.Local
	if l.freeze != freezeNothing || !here.Usable || here.Load.Free() > 0 || c.Deadline == 0 || c.Probed {
		return
	}
	// A call counts once: at its first try, or when it is lost after waiting here.
	left := c.Left
	if c.Tries == 1 && here.Refused && elsewhere == 0 {
		left = c.Deadline
	} else if c.Tries > 0 {
		return
	}
	chance := here.Run.Within(left) * (1 - here.Failing)
	l.prices.of(c.Now, c.Scarce).missed(c.Now, chance*(1-elsewhere), c.weight, here.Run.Mean, here.Load.Slots)
}
