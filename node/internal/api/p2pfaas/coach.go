package p2pfaas

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/control/sarsa"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/learner"
)

const (
	learnedFile, learnedVersion = "p2pfaas-learner.json", 1
	saveInterval                = 10 * time.Second
)

// learnerParameters are in the order of their keys, as the original writes them.
type learnerParameters struct {
	Actions int     `json:"actions_n"`
	Alpha   float64 `json:"alpha"`
	Beta    float64 `json:"beta"`
	// MaxAttempts is only reported back: no window waits for a missing entry.
	MaxAttempts  int     `json:"entry_missing_max_attempts"`
	EpsilonDecay float64 `json:"epsilon_decay"`
	Decaying     bool    `json:"epsilon_decay_enabled"`
	EpsilonMin   float64 `json:"epsilon_min"`
	EpsilonStart float64 `json:"epsilon_start"`
	Window       int     `json:"window_size"`
}

var defaultParameters = learnerParameters{
	Actions: 2, Alpha: 0.01, Beta: 0.01, Window: 5, MaxAttempts: 100,
	EpsilonStart: 0.9, EpsilonMin: 0.1, EpsilonDecay: 0.99, Decaying: true,
}

func (p learnerParameters) check() error {
	return errors.Join(
		within("actions_n", p.Actions, 1, maxActions), within("window_size", p.Window, 1, 10_000),
		within("alpha", p.Alpha, 0, 1), within("beta", p.Beta, 0, 1), within("epsilon_start", p.EpsilonStart, 0, 1),
		within("epsilon_min", p.EpsilonMin, 0, 1), within("epsilon_decay", p.EpsilonDecay, 0, 1))
}

func (p learnerParameters) rates() sarsa.Rates {
	if !p.Decaying {
		p.EpsilonDecay = 1
	}
	return sarsa.Rates{Alpha: p.Alpha, Beta: p.Beta, EpsilonStart: p.EpsilonStart, EpsilonMin: p.EpsilonMin, EpsilonDecay: p.EpsilonDecay}
}

type stats struct {
	Inferences  uint64  `json:"inferences"`
	Trained     uint64  `json:"trained_items"`
	Epsilon     float64 `json:"epsilon"`
	Episodes    uint64  `json:"episodes"`
	Pending     int     `json:"pending_entries"`
	MaxEID      uint64  `json:"eid_max_seen"`
	LastTrained uint64  `json:"eid_last_trained"`
}

// coach is the node's one learner, whether or not LearningScheduler is in force.
type coach struct {
	node *Options
	// renumbered is ready when the roster should be saved without delay.
	renumbered periodic.Signal
	saving     sync.Mutex

	// The rest is used while a policy decides, or within locked.
	*sarsa.Coached
	roster
	parameters learnerParameters
	windows    windows
	stats      stats
	// saved is the stats at the last save.
	saved stats
	rng   *rand.Rand
}

// learned is the content of learnedFile.
type learned struct {
	Peers roster          `json:"peers"`
	Sarsa json.RawMessage `json:"sarsa"`
}

func openCoach(node *Options, p learnerParameters) (*coach, error) {
	c := &coach{
		node: node, renumbered: make(chan struct{}, 1), Coached: sarsa.NewCoached(p.rates()), parameters: p,
		rng: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
	}
	var stored learned
	version, err := node.Dir.Read(learnedFile, learnedVersion, &stored)
	if err == nil && version > 0 {
		if err = learner.Import(c.Coached, stored.Sarsa); err == nil {
			c.roster = stored.Peers
		} else if !errors.Is(err, learner.ErrNewerState) {
			err = damaged(err)
		}
	}
	return c, node.Dir.SetAside(learnedFile, err)
}

func (c *coach) locked(work func()) { c.node.Policy.Exclusively(work) }

func (c *coach) allows(action string) bool {
	number := c.numberOf(action)
	return number != noAction && number < c.parameters.Actions
}

// numberPeers gives each new peer its action. That is put off until the learner
// is used, so that a cluster that has formed by then is numbered in order.
func (c *coach) numberPeers() {
	// A peer beyond maxActions can never be chosen, but is still listed.
	const maxRoster = 4 * maxActions
	before := len(c.roster)
	if before >= maxRoster {
		return
	}
	if c.roster = c.with(c.node.Cluster.Peers()); len(c.roster) > before {
		c.renumbered.Raise()
	}
}

// train takes entries whose actions are below actions_n.
func (c *coach) train(entries []entry) {
	for _, e := range entries {
		c.windows.add(e)
		c.stats.MaxEID = max(c.stats.MaxEID, e.eid)
	}
	for size := c.parameters.Window; c.windows.take(size, c.Train); {
		c.stats.Episodes++
		c.stats.Trained += uint64(size)
		c.stats.LastTrained = c.windows.last.eid
	}
}

// load takes an exported state. It is decoded before any call has to wait.
func (c *coach) load(state []byte) error {
	fresh := sarsa.New(sarsa.Rates{})
	err := learner.Import(fresh, state)
	if err == nil {
		c.locked(func() { c.Take(fresh) })
	}
	return err
}

func (c *coach) save() {
	c.saving.Lock()
	defer c.saving.Unlock()
	var state learned
	var encode func() ([]byte, error)
	c.locked(func() {
		encode = learner.Snapshot(c.Coached)
		state.Peers, c.saved = c.roster, c.stats
	})
	var err error
	if state.Sarsa, err = encode(); err == nil {
		err = c.node.Dir.Write(learnedFile, learnedVersion, state)
	}
	if err != nil {
		c.node.Log.Warn("cannot save what LearningScheduler has learned", zap.Error(err))
	}
}

// keepSaving writes nothing while the learner is not used.
func (c *coach) keepSaving(ctx context.Context) {
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()
	for running := true; running; {
		due := false
		select {
		case <-ticker.C:
		case <-c.renumbered:
			due = true
		case <-ctx.Done():
			running = false
		}
		if c.locked(func() { due = due || c.stats != c.saved }); due {
			c.save()
		}
	}
}
