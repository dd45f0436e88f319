package p2pfaas

import (
	"math/rand/v2"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// These are the variants of fixed policies that only this dialect has.

// loss is `local` without a queue: a call takes a free slot or is turned away.
type loss struct{}

func (l loss) Decide(o *scheduler.Observation, _ *rand.Rand) scheduler.Choice { return l.Admit(o) }

func (loss) Admit(o *scheduler.Observation) scheduler.Choice {
	if o.Local.Usable && o.Local.Load.Free() == 0 {
		return scheduler.Choice{Action: scheduler.Reject}
	}
	return scheduler.Choice{Action: scheduler.Local}
}

func (loss) Price(time.Duration, float64) float64 { return 0 }

// abstainer is `round-robin` on a node that takes no turn itself.
type abstainer struct{ scheduler.RoundRobinPolicy }

func (a abstainer) Decide(o *scheduler.Observation, rng *rand.Rand) scheduler.Choice {
	choice := a.RoundRobinPolicy.Decide(o, rng)
	if choice.Action == scheduler.Local {
		return scheduler.ForwardPolicy{}.Decide(o, rng)
	}
	return choice
}

func (abstainer) Admit(*scheduler.Observation) scheduler.Choice {
	return scheduler.Choice{Action: scheduler.Reject}
}

func (abstainer) Price(time.Duration, float64) float64 { return 0 }

// refusal turns every call away.
type refusal struct{}

func (refusal) Decide(*scheduler.Observation, *rand.Rand) scheduler.Choice {
	return scheduler.Choice{Action: scheduler.Reject}
}
