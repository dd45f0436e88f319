package p2pfaas

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/node/internal/routing/policy"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// schedulerSpec is a scheduler as clients name it.
type schedulerSpec struct {
	Name       string   `json:"name"`
	Parameters []string `json:"parameters"`
}

// scheme is a scheduler, translated. It does not change once it is in use.
type scheme struct {
	// spec is normalised, and title is the full name that replies carry.
	spec  schedulerSpec
	title string
	// routing is what it makes of the node's policy.
	routing policy.Adoption
	// policy, if set, decides the calls on the scheduler port in its place.
	policy scheduler.Policy
	// lossy says that its rejections are for want of capacity, not by choice.
	lossy bool
	// types is the N of LearningScheduler, and otherwise 0.
	types int
}

const maxParameter = 1 << 20

// schemes read their parameters in order.
var schemes = map[string]func(*parameters, *scheme){
	"NoScheduler": func(p *parameters, s *scheme) {
		s.title, s.routing.Policy = s.spec.Name, "local"
		if s.lossy = p.boolean("loss"); s.lossy {
			s.routing.Built = loss{}
		}
	},
	"ForwardScheduler": func(p *parameters, s *scheme) {
		p.integer("maxHops", 0, maxParameter)
		s.routing.Policy = "forward"
	},
	"PowerOfNScheduler": powerOfN,
	"PowerOfNSchedulerTau": func(p *parameters, s *scheme) {
		powerOfN(p, s)
		if tau := p.duration("tau"); s.routing.Options != nil {
			s.routing.Policy, s.routing.Options["tau"] = "power-of-n-tau", tau.String()
		}
	},
	"RoundRobinWithMasterScheduler": func(p *parameters, s *scheme) {
		master := p.boolean("isMaster")
		p.host("masterIP")
		p.boolean("loss")
		if s.routing.Policy = "round-robin"; master {
			s.routing.Built, s.policy, s.lossy = abstainer{}, refusal{}, true
		}
	},
	"LearningScheduler": func(p *parameters, s *scheme) {
		s.routing.Policy, s.types = "sarsa", p.integer("N", 1, config.MaxTaskTypes)
	},
}

func powerOfN(p *parameters, s *scheme) {
	fanout, threshold := p.integer("F", 0, maxParameter), p.integer("T", 0, maxParameter)
	p.boolean("loss")
	p.integer("maxHops", 0, maxParameter)
	if s.routing.Policy = "local"; fanout > 0 {
		s.routing.Policy = "power-of-n"
		s.routing.Options = map[string]string{"probes": strconv.Itoa(min(fanout, scheduler.MaxCandidates)), "threshold": strconv.Itoa(threshold)}
	}
}

// translate takes a P2PFaaS scheduler, or one of our policies with its options as
// key=value.
func translate(spec schedulerSpec) (*scheme, error) {
	read, known := schemes[spec.Name]
	if !known {
		return translatePolicy(spec)
	}
	s, p := &scheme{spec: spec}, parameters{given: spec.Parameters}
	if read(&p, s); p.err != nil {
		return nil, fmt.Errorf("%s: %w", spec.Name, p.err)
	}
	if s.spec.Parameters = p.normal; s.title == "" {
		s.title = spec.Name + "(" + strings.Join(p.normal, ", ") + ")"
	}
	return s, nil
}

func translatePolicy(spec schedulerSpec) (*scheme, error) {
	if names := learner.Names(); !slices.Contains(names, spec.Name) {
		names = append(slices.Sorted(maps.Keys(schemes)), names...)
		return nil, fmt.Errorf("there is no scheduler %.80q; %s", spec.Name, suggest.Hint(spec.Name[:min(len(spec.Name), 80)], names))
	}
	options := map[string]string{}
	for _, text := range spec.Parameters {
		key, value, ok := strings.Cut(text, "=")
		if !ok || len(text) > 80 {
			return nil, fmt.Errorf("policy %s: parameter %.80q is not a short key=value", spec.Name, text)
		}
		options[key] = strings.TrimSpace(value)
	}
	if _, err := learner.New(spec.Name, options); err != nil {
		return nil, err
	}
	return describePolicy(spec.Name, options), nil
}

func describePolicy(name string, options map[string]string) *scheme {
	s := &scheme{spec: schedulerSpec{name, []string{}}, title: name, routing: policy.Adoption{Policy: name, Options: options}}
	for _, key := range slices.Sorted(maps.Keys(options)) {
		s.spec.Parameters = append(s.spec.Parameters, key+"="+options[key])
	}
	return s
}

// parameters reads a scheduler's parameters one by one, and keeps the first fault.
type parameters struct {
	given, normal []string
	err           error
}

func next[T any](p *parameters, name, want string, parse func(string) (T, bool)) (value T) {
	at := len(p.normal)
	switch ok := false; {
	case p.err != nil:
	case at == len(p.given):
		p.err = fmt.Errorf("parameter %d (%s) is missing", at+1, name)
	default:
		if value, ok = parse(p.given[at]); !ok {
			p.err = fmt.Errorf("parameter %d (%s) is %.40q; it must be %s", at+1, name, p.given[at], want)
		}
		p.normal = append(p.normal, fmt.Sprint(value))
	}
	return value
}

func (p *parameters) boolean(name string) bool {
	return next(p, name, "true or false", func(text string) (bool, bool) {
		v, err := strconv.ParseBool(text)
		return v, err == nil
	})
}

func (p *parameters) integer(name string, least, most int) int {
	return next(p, name, fmt.Sprintf("a whole number from %d to %d", least, most), func(text string) (int, bool) {
		v, err := strconv.Atoi(text)
		return v, err == nil && v >= least && v <= most
	})
}

func (p *parameters) duration(name string) time.Duration {
	return next(p, name, "a duration of up to a minute, such as 200ms", func(text string) (time.Duration, bool) {
		v, err := time.ParseDuration(text)
		return v, err == nil && v >= 0 && v <= time.Minute
	})
}

func (p *parameters) host(name string) {
	next(p, name, "an address", func(text string) (string, bool) { return text, checkText(text, maxHost) == nil })
}

const maxHost = 253

var errNotPlain = errors.New("it must be printable ASCII")

// checkText accepts what is safe in a header.
func checkText(text string, limit int) error {
	if len(text) > limit {
		return fmt.Errorf("it has over %d bytes", limit)
	}
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return errNotPlain
	}
	return nil
}
