package apps

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
)

// scaler follows the demand for one revision of a function.
type scaler struct {
	*placement.Scaler
	revision string
	wanted   int
	fed      time.Time
	// why is set from a change of wanted until that has had its event.
	why string
	// answered is each instance's total then.
	answered map[string]uint64
}

// scale feeds the function's scaler, and returns the wanted replicas. Locked.
func (t *tended) scale(g *goals, a *app, f *manifest.Function, v *view) int {
	s, revision := t.scalers[f.Name], g.revisionOf(a, f)
	if s == nil || s.revision != revision {
		guess := g.firstGuess(a, f, v)
		s = &scaler{Scaler: placement.NewScaler(v.began, guess), revision: revision, wanted: guess, fed: v.began}
		t.scalers[f.Name] = s
	}
	sample := s.sample(v.of(a.name, f.Name))
	scaling := placement.Scaling{
		Target: float64(min(f.Concurrency, cmp.Or(f.MaxConcurrency, f.Concurrency))), Min: f.Replicas.Min, Max: f.Replicas.Max, Idle: time.Duration(f.Idle),
	}
	if f.Replicas.Min < f.Replicas.Max {
		sample.IdleCores = placement.IdleCores(placement.Function{
			Archs: f.Architectures(), Labels: f.Constraints, Docker: f.Image != "", GPUMemory: f.GPU.Memory, GPUOptional: f.GPU.Beside(),
		}, v.forPlacement(g))
		if scaling.Nodes = max(1, len(sample.IdleCores)); f.GPU.Memory > 0 {
			scaling.Max = min(scaling.Max, scaling.Nodes) // Its instances share no node.
		}
	}
	wanted := s.Observe(v.began, sample, scaling)
	if wanted != s.wanted && scaling.Min < scaling.Max {
		s.why = fmt.Sprintf("%.3g calls are in flight, for %d to %d replicas", sample.InFlight, scaling.Min, scaling.Max)
	}
	s.fed, s.wanted = v.began, wanted
	return s.wanted
}

// sample adds up what the instances report.
func (s *scaler) sample(instances []placed) (sample placement.Sample) {
	answered := map[string]uint64{}
	for _, p := range instances {
		if p.is(placement.StateCold, placement.StateStopping) {
			continue
		}
		if sample.InFlight += p.GetInFlight(); time.Duration(p.GetIdleNs()) <= time.Since(s.fed) {
			sample.Calls++
		}
		total := p.GetCalls() - p.GetFailedCalls()
		if before, known := s.answered[p.GetId()]; known && total > before {
			sample.Answered += int(total - before)
		}
		if answered[p.GetId()] = total; p.is(placement.StateReady) && p.GetRevision() == s.revision {
			load := placement.Load{InFlight: p.GetInFlight(), Cores: p.GetUsedCores()}
			if p.GetOwnLimit() {
				load.Limit = int(p.GetLimit())
			}
			sample.Loads = append(sample.Loads, load)
		}
	}
	s.answered = answered
	return sample
}

// recordScaling makes an event of each change in demand, and of each trial of more instances. Locked.
func (o *owner) recordScaling(app string, t *tended) {
	for name, s := range t.scalers {
		if reason := cmp.Or(s.Reason(), s.why); reason != "" {
			s.why = ""
			o.Journal.Because("%s", reason).Record(app, name, "scale", "the replicas wanted are now %d", s.wanted)
		}
	}
}
