package learner

import (
	"fmt"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/sarsa"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
	"github.com/dunlin-faas/dunlin/scheduler"
)

var builtIn = []struct {
	name  string
	build func(*options) scheduler.Policy
}{
	{"learn", func(o *options) scheduler.Policy {
		return newLearn(freeze(o.oneOf("freeze", string(freezeNothing), string(freezeModels), string(freezeAll))))
	}},
	{"sarsa", func(o *options) scheduler.Policy {
		return sarsa.New(sarsa.Rates{
			Alpha:        o.fraction("alpha", 0.05),
			Beta:         o.fraction("beta", 0.01),
			EpsilonStart: o.fraction("epsilon_start", 0.9),
			EpsilonMin:   o.fraction("epsilon_min", 0.02),
			EpsilonDecay: o.fraction("epsilon_decay", 0.995),
		})
	}},
	{"power-of-n", func(o *options) scheduler.Policy { return powerOfN(o) }},
	{"power-of-n-tau", func(o *options) scheduler.Policy {
		p := powerOfN(o)
		p.Tau = o.duration("tau", 10*time.Millisecond)
		return p
	}},
	{"least-loaded", func(*options) scheduler.Policy { return scheduler.LeastLoadedPolicy{} }},
	{"prequal", func(o *options) scheduler.Policy {
		return &scheduler.PrequalPolicy{
			Probes:      o.integer("probes", 3, 1, scheduler.MaxCandidates),
			HotQuantile: o.fraction("hot_quantile", 0.84),
			MaxAge:      o.duration("max_age", time.Second),
		}
	}},
	{"round-robin", func(*options) scheduler.Policy { return scheduler.RoundRobinPolicy{} }},
	{"forward", func(*options) scheduler.Policy { return scheduler.ForwardPolicy{} }},
	{"local", func(*options) scheduler.Policy { return scheduler.LocalPolicy{} }},
}

func powerOfN(o *options) *scheduler.PowerOfNPolicy {
	return &scheduler.PowerOfNPolicy{
		Fanout:   o.integer("probes", 2, 1, scheduler.MaxCandidates),
		Headroom: o.integer("headroom", 0, -1<<20, 1<<20),
		ProbeAt:  o.integer("threshold", -1, 0, 1<<21) + 1,
	}
}

// Names lists the built-in policies, the default first.
func Names() []string {
	names := make([]string, len(builtIn))
	for i, b := range builtIn {
		names[i] = b.name
	}
	return names
}

// New builds the named policy, with nothing learned, from the options that
// docs/routing.md lists. Values may be nil. An unknown name or option, or a bad
// value, is an error that says what would be accepted.
func New(name string, values map[string]string) (scheduler.Policy, error) {
	for _, b := range builtIn {
		if b.name != name {
			continue
		}
		o := options{values: values}
		policy := b.build(&o)
		if err := o.finish(); err != nil {
			return nil, fmt.Errorf("policy %s: %w", name, err)
		}
		return policy, nil
	}
	return nil, fmt.Errorf("unknown policy %q; %s", name, suggest.Hint(name, Names()))
}
