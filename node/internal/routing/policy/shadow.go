package policy

import (
	"maps"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// shadow is a policy that is asked for each call's first decision, and scored,
// but never obeyed or waited for. It is built in or a plug-in.
type shadow struct {
	policy  scheduler.Policy // guarded by the dispatcher's lock, as is rng
	rng     *rand.Rand
	client  *pluginclient.Client
	counter *prometheus.CounterVec

	mu    sync.Mutex // taken after that
	score adminapi.ShadowScore
}

func (s *Switch) newShadow(name string, types []scheduler.TaskType) (made *shadow, err error) {
	made = &shadow{rng: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())), counter: s.o.Verdicts, score: adminapi.ShadowScore{Actions: map[string]int64{}}}
	if strings.Contains(name, ":") {
		made.client, err = s.dialPlugin(name, true, types)
	} else {
		made.policy, err = learner.New(name, nil)
	}
	if err != nil {
		return nil, err
	}
	return made, nil
}

func (s *shadow) report() *adminapi.ShadowScore {
	s.mu.Lock()
	defer s.mu.Unlock()
	score := s.score
	score.Actions = maps.Clone(score.Actions)
	return &score
}

// Trial is one question to the shadow.
type Trial struct {
	shadow *shadow
	peers  []string // the candidates' IDs
	query  *pluginclient.Query
	choice scheduler.Choice // of a built-in policy
}

// AskShadow puts the decision to the shadow, and is nil without one. It needs the dispatcher's lock.
func (s *Switch) AskShadow(id uint64, o *scheduler.Observation) *Trial {
	if s.routing.shadow == nil {
		return nil
	}
	return s.routing.shadow.ask(id, o)
}

func (s *shadow) ask(id uint64, o *scheduler.Observation) *Trial {
	t := &Trial{shadow: s, peers: make([]string, len(o.Candidates))}
	for i := range o.Candidates {
		t.peers[i] = o.Candidates[i].ID
	}
	if s.client != nil {
		t.query = s.client.Prepare(id, o)
	} else {
		t.choice = s.policy.Decide(o, s.rng)
	}
	return t
}

// Ended scores the shadow, and lets it learn. It needs the dispatcher's lock.
func (t *Trial) Ended(o *scheduler.Outcome) {
	s, taken, onTime, reward := t.shadow, o.Decisions[0], o.OnTime, o.Reward
	score := func(choice scheduler.Choice, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if err != nil {
			s.score.Unanswered++
			s.counter.WithLabelValues("unanswered").Inc()
			return
		}
		tally, verdict := &s.score.Differed, "differed"
		if t.agrees(&choice, &taken) {
			tally, verdict = &s.score.Agreed, "agreed"
		}
		s.counter.WithLabelValues(verdict).Inc()
		s.score.Actions[choice.Action.String()]++
		tally.Calls, tally.Reward = tally.Calls+1, tally.Reward+reward
		if onTime {
			tally.OnTime++
		}
	}
	if s.client != nil {
		t.query.Then(score)
		s.client.Report(o)
		return
	}
	score(t.choice, nil)
	if pupil, learns := s.policy.(scheduler.Learner); learns {
		own, outcome := taken, *o
		own.Memo, own.Obeyed = t.choice.Memo, t.agrees(&t.choice, &taken)
		outcome.Decisions = []scheduler.Decision{own}
		pupil.Learn(&outcome)
	}
}

func (t *Trial) agrees(choice *scheduler.Choice, taken *scheduler.Decision) bool {
	return choice.Action == taken.Action && (choice.Action != scheduler.Forward || t.peers[choice.Peer] == taken.Peer)
}
