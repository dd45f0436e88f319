package scheduler

import (
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

// sharedRig has a tenant that has used much, and one that has used nothing.
type sharedRig struct {
	*rig
	heavy, light *fairshare.Account
	tariff       Tariff
}

func newSharedRig(t *testing.T, slots, queue int, order fairshare.Order) *sharedRig {
	l, err := fairshare.New(fairshare.Config{
		Order: order, Period: time.Hour, Periods: 1, DefaultShare: 1, MaxAccounts: 9, AgeUnit: time.Minute, AgeWeight: 1000, CoresWeight: 10000,
	})
	if err != nil {
		t.Fatal(err)
	}
	r := &sharedRig{newRig(t, slots, queue, 1, LocalPolicy{}), l.Account("heavy/u"), l.Account("light/u"), Tariff{Rate: fairshare.Usage{Cost: 1}}}
	r.Share(l)
	l.Charge(r.heavy, fairshare.Usage{Cost: 100, Cores: 100})
	l.Recompute(0, nil)
	return r
}

func (r *sharedRig) arrive(now time.Duration, c Call) (*Call, Step) {
	c.Function, c.Tariff = r.f, &r.tariff
	r.Begin(now, &c)
	r.Observe(now, &c)
	return &c, r.Apply(now, &c, Choice{Action: Local})
}

func TestRankOrdersTheQueueAndPicksWhoIsTurnedAway(t *testing.T) {
	for _, order := range []fairshare.Order{fairshare.Proportional, fairshare.Synergy} {
		r := newSharedRig(t, 1, 2, order)
		running, _ := r.arrive(0, Call{Tenant: r.heavy})
		older, _ := r.arrive(1, Call{Tenant: r.heavy})
		newer, _ := r.arrive(2, Call{Tenant: r.heavy})
		_, step := r.arrive(3, Call{Tenant: r.heavy})
		wantReject(t, step, NoRoom)
		light, step := r.arrive(4, Call{Tenant: r.light})
		wantStep(t, step, StepWait)
		if r.Woken() != newer || newer.Running() {
			t.Fatal("the heavy tenant's newest call was not turned out")
		}
		if r.Release(ms, running, Succeeded); r.Woken() != light {
			t.Fatal("the light tenant was not served first")
		}
		if r.Release(2*ms, light, Succeeded); r.Woken() != older {
			t.Fatal("the slot did not go to the heavy tenant once nobody else wanted it")
		}
	}
}

func TestAgeOutranksShareOnlyInTheSynergyOrder(t *testing.T) {
	for order, ageWins := range map[fairshare.Order]bool{fairshare.Proportional: false, fairshare.Synergy: true} {
		r := newSharedRig(t, 1, 2, order)
		running, _ := r.arrive(0, Call{Tenant: r.heavy})
		old, _ := r.arrive(0, Call{Tenant: r.heavy})
		r.arrive(17*time.Minute, Call{Tenant: r.light})
		if r.Release(17*time.Minute, running, Succeeded); old.Running() != ageWins {
			t.Errorf("in order %d the old call runs: %t", order, old.Running())
		}
	}
}

func TestAPolicySeesOnlyTheCallsAheadOfItsOwn(t *testing.T) {
	r := newSharedRig(t, 1, 3, fairshare.Proportional)
	for range 4 {
		r.arrive(0, Call{Tenant: r.heavy})
	}
	var news News
	r.News(0, r.f, &news)
	news.Price = 5
	r.peers[0].Hear(0, r.f, &news, 0)
	for tenant, queued := range map[*fairshare.Account]int{r.heavy: 3, r.light: 0} {
		c := &Call{Function: r.f, Tenant: tenant}
		r.Begin(0, c)
		o := r.Observe(0, c)
		for _, l := range []*Load{o.Local.Load, o.Candidates[0].Load} {
			if l.Queued != queued || l.Full != (queued > 0) || l.Openings[0].Claimed != (queued > 0) {
				t.Errorf("%s sees %+v", tenant.Name(), *l)
			}
		}
		if price := o.Candidates[0].Load.Price; (price > 0) != (queued > 0) {
			t.Errorf("%s sees the price %v", tenant.Name(), price)
		}
	}
}

func TestTenantsPayForTheirTimeInSlots(t *testing.T) {
	r := newSharedRig(t, 2, 0, fairshare.Proportional)
	short, _ := r.arrive(0, Call{Tenant: r.light})
	long, _ := r.arrive(0, Call{Tenant: r.light})
	r.Release(ms, short, Failed)
	if r.Accrue(time.Second); r.tariff.Billed != time.Second+ms {
		t.Errorf("billed %s while one call runs", r.tariff.Billed)
	}
	r.Release(2*time.Second, long, Succeeded)
	if own := r.ledger.Own()[1]; own.Tenant != "light/u" || own.Cost < 2.0009 || own.Cost > 2.0011 {
		t.Errorf("got %+v", own)
	}
}

func TestBackgroundCallsYieldToDeadlines(t *testing.T) {
	r := newSharedRig(t, 2, 4, fairshare.Proportional)
	background := Call{Tenant: r.light, Background: true}
	first, _ := r.arrive(0, background)
	second, step := r.arrive(0, background)
	wantStep(t, step, StepRun)
	waiting, _ := r.arrive(0, background)
	urgent, _ := r.arrive(0, Call{Tenant: r.heavy, Deadline: time.Second})
	if r.Woken() != waiting || waiting.Running() {
		t.Fatal("the queued background call was not turned out")
	}
	if r.Release(ms, first, Succeeded); r.Woken() != urgent {
		t.Fatal("the call with a deadline was not served next")
	}
	r.Release(2*ms, urgent, Succeeded)
	_, step = r.arrive(3*ms, background)
	wantReject(t, step, NoRoom)
	r.Release(4*ms, second, Succeeded)
	_, step = r.arrive(5*ms, background)
	wantStep(t, step, StepRun)
	_, step = r.arrive(deadlineMemory, background)
	wantStep(t, step, StepRun)
}

func TestResizeAppliesAtOnce(t *testing.T) {
	r := newRig(t, 1, 2, 0, LocalPolicy{})
	first := r.occupy(t, 0)
	second, _ := r.place(0, 0, 0, Choice{Action: Local})
	third, _ := r.place(0, 0, 0, Choice{Action: Local})
	if r.Resize(0, 2, 2); r.Woken() != second || r.Woken() != nil {
		t.Fatal("the new slot was not filled")
	}
	r.Resize(ms, 1, 0)
	if l := r.Load(2 * ms); !l.Full || l.Busy > 1 || l.Running != 2 {
		t.Errorf("got %+v", l)
	}
	if r.Release(3*ms, first, Succeeded); third.Running() {
		t.Error("a slot that is gone was filled")
	}
	if r.Release(4*ms, second, Succeeded); !third.Running() {
		t.Error("the last slot stays empty")
	}
}
