package openfaas

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

const scalePrefix = "com.openfaas.scale."

// These are OpenFaaS's defaults. Its alert fires above five calls a second.
const (
	defaultMax       = 5
	defaultRate      = 5
	defaultZeroAfter = 15 * time.Minute
	// coolDown is how long demand must stay lower before replicas are given up.
	coolDown = 30 * time.Second
)

// Scaling is what a function's com.openfaas.scale.* labels ask for.
type Scaling struct {
	// Min is at least 1. It holds while the function is in use.
	Min, Max int
	// Rate is the calls a second, and InFlight the calls at once, for one replica.
	// Zero leaves that measure out, or to the default.
	Rate, InFlight int
	// ZeroAfter is the time without calls after which no replica is left; 0 is never.
	ZeroAfter time.Duration
}

// ScalingOf reads the labels, and names those that it does not honour.
func ScalingOf(labels map[string]string) (Scaling, []Remark, error) {
	var (
		s              = Scaling{Min: 1}
		unhonoured     []Remark
		kind           string
		target, factor = 0, 100
		zero           bool
		zeroAfter      = defaultZeroAfter
	)
	for _, label := range slices.Sorted(maps.Keys(labels)) {
		var err error
		switch key, text := "labels."+label, strings.TrimSpace(labels[label]); label {
		case scalePrefix + "min":
			s.Min, err = yamlfile.IntBetween(0, manifest.MaxReplicas)(text)
		case scalePrefix + "max":
			s.Max, err = yamlfile.IntBetween(1, manifest.MaxReplicas)(text)
		case scalePrefix + "target":
			target, err = yamlfile.IntBetween(1, 1<<16)(text)
		case scalePrefix + "zero":
			zero, err = yamlfile.ParseBool(text)
		case scalePrefix + "zero-duration":
			zeroAfter, err = yamlfile.ParsePositiveDuration(text)
		case scalePrefix + "factor":
			if factor, err = yamlfile.IntBetween(0, 100)(text); factor > 0 {
				unhonoured = append(unhonoured, Remark{key, "replicas follow demand at once, not in steps"})
			}
		case scalePrefix + "type":
			if kind = text; kind != "rps" && kind != "capacity" {
				unhonoured = append(unhonoured, Remark{key, "only rps and capacity are known; it scales on calls in flight, whatever its target"})
			}
		default:
			if strings.HasPrefix(label, "com.openfaas.") {
				unhonoured = append(unhonoured, Remark{key, "it is kept, but has no effect"})
			}
		}
		if err != nil {
			return s, nil, refuse("labels."+label, err)
		}
	}
	if zero || s.Min == 0 {
		s.Min, s.ZeroAfter = max(s.Min, 1), zeroAfter
	}
	if s.Max = cmp.Or(s.Max, max(s.Min, defaultMax)); s.Max < s.Min {
		return s, nil, refuse("labels."+scalePrefix+"max", fmt.Errorf("%d is below the minimum of %d; raise it", s.Max, s.Min))
	}
	if factor == 0 {
		s.Max = s.Min
	}
	switch kind {
	case "", "rps":
		s.Rate = cmp.Or(target, defaultRate)
	case "capacity":
		s.InFlight = target
	}
	return s, unhonoured, nil
}

// cooling is how long a request for replicas holds.
func (s Scaling) cooling() time.Duration { return min(coolDown, cmp.Or(s.ZeroAfter, coolDown)) }

// Replicas returns how many to ask for at this many calls a second, when the last
// call was idle ago.
func (s Scaling) Replicas(rate float64, idle time.Duration) int {
	wanted := 0
	if s.Rate > 0 {
		wanted = int(min(math.Ceil(rate/float64(s.Rate)), float64(s.Max)))
	}
	if rate > 0 || idle <= s.ZeroAfter-s.cooling() {
		wanted = max(wanted, s.Min)
	}
	return wanted
}

func (t *translation) scale() error {
	s, unhonoured, err := ScalingOf(t.Labels)
	t.unhonoured = append(t.unhonoured, unhonoured...)
	t.f.Replicas, t.f.Concurrency, t.f.Idle = manifest.Replicas{Min: s.Min, Max: s.Max}, s.InFlight, manifest.Duration(s.cooling())
	if s.ZeroAfter > 0 {
		t.f.Replicas.Min = 0
	}
	return err
}
