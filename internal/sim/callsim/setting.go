package callsim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Setting is a policy or reference, and how every node is set up for it.
type Setting struct {
	// Label is the setting as a user would write it.
	Label           string
	Policy          string
	Options         map[string]string
	Queue, MaxTries int
}

// Names lists the policies and the references.
func Names() []string { return append(learner.Names(), Central, Omniscient) }

// ParseSetting reads NAME or NAME:KEY=VALUE:..., where a key is queue,
// max_tries or an option of the policy. The rest is as on a default node.
func ParseSetting(text string) (Setting, error) {
	parts, defaults := strings.Split(strings.TrimSpace(text), ":"), config.Default()
	s := Setting{
		Label: strings.Join(parts, ":"), Policy: parts[0], Options: map[string]string{},
		Queue: defaults.Queue, MaxTries: defaults.MaxTries,
	}
	if !slices.Contains(Names(), s.Policy) {
		return s, fmt.Errorf("unknown policy %q; %s", s.Policy, suggest.Hint(s.Policy, Names()))
	}
	for _, part := range parts[1:] {
		key, value, found := strings.Cut(part, "=")
		var err error
		switch {
		case !found:
			err = fmt.Errorf("%q must have the form KEY=VALUE", part)
		case key == "queue":
			s.Queue, err = count(key, value, 0)
		case key == "max_tries":
			s.MaxTries, err = count(key, value, 1)
		default:
			s.Options[key] = value
		}
		if err != nil {
			return s, fmt.Errorf("policy %s: %w", s.Policy, err)
		}
	}
	_, err := s.policy()
	return s, err
}

func count(key, value string, least int) (int, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < least || n > 10_000 {
		return 0, fmt.Errorf("%s is %q; it must be a whole number from %d to 10000", key, value, least)
	}
	return n, nil
}

func (s Setting) isReference() bool { return s.Policy == Central || s.Policy == Omniscient }

func (s Setting) policy() (scheduler.Policy, error) {
	if !s.isReference() {
		return learner.New(s.Policy, s.Options)
	}
	if keys := slices.Sorted(maps.Keys(s.Options)); len(keys) > 0 {
		return nil, fmt.Errorf("reference %s takes only queue, not %q", s.Policy, keys[0])
	}
	return scheduler.LocalPolicy{}, nil
}

// grid lists the settings among which a baseline gets its best. It is just s
// for `learn`, which must do without tuning, and once the user has set anything.
func (s Setting) grid() ([]Setting, error) {
	if s.Policy == "learn" || s.Label != s.Policy {
		return []Setting{s}, nil
	}
	axes := [][]string{{"queue=0", "queue=1", "queue=2", "queue=4", "queue=64"}}
	switch s.Policy {
	case "power-of-n", "power-of-n-tau":
		axes = append(axes, []string{"probes=1", "probes=2"}, []string{"headroom=0", "headroom=1"})
	case "sarsa":
		axes = append(axes, []string{"alpha=0.01", "alpha=0.05"})
	case "prequal":
		axes = append(axes, []string{"hot_quantile=0.25", "hot_quantile=0.84"})
	}
	labels := []string{s.Policy}
	for _, axis := range axes {
		var longer []string
		for _, label := range labels {
			for _, value := range axis {
				longer = append(longer, label+":"+value)
			}
		}
		labels = longer
	}
	settings := make([]Setting, len(labels))
	for i, label := range labels {
		var err error
		if settings[i], err = ParseSetting(label); err != nil {
			return nil, err
		}
	}
	return settings, nil
}
