package plugin

import (
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginwire"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// nodes is a server's table of policies, and their loading and saving.
type nodes struct {
	config Config

	// mu is held while a node is loaded or dropped, so that a node is never
	// loaded while its last state is still being saved. Decisions do not take it.
	mu       sync.Mutex
	byID     map[string]*node
	releases uint64

	complaints struct {
		sync.Mutex
		since time.Time
		seen  map[[2]string]bool
	}
}

// node is one node's policy.
type node struct {
	id        string
	throwaway bool
	// The table's lock guards these two.
	users    int
	released uint64

	// saving keeps an older export from being saved over a newer one.
	saving sync.Mutex

	mu      sync.Mutex
	policy  scheduler.Policy
	rng     *rand.Rand
	changed bool
	// now is the latest time that the policy was told.
	now            time.Duration
	obeyed, shadow *run
}

func newNodes(config Config) *nodes {
	t := &nodes{config: config, byID: map[string]*node{}}
	t.complaints.seen = map[[2]string]bool{}
	return t
}

// use is the purpose for which a node is acquired.
type use uint8

const (
	create use = iota
	createThrowaway
	existing
)

// acquire returns a node that stays in the table until it is released. Its
// errors are gRPC statuses.
func (t *nodes) acquire(id string, use use) (*node, error) {
	if err := pluginwire.CheckNodeID(id); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil {
		var err error
		if n, err = t.load(id, use); err != nil {
			return nil, err
		}
		if len(t.byID) >= t.config.MaxNodes && !t.evict() {
			return nil, status.Errorf(codes.ResourceExhausted, "the plug-in already serves its limit of %d nodes; raise it", t.config.MaxNodes)
		}
		t.byID[id] = n
	}
	n.users++
	return n, nil
}

func (t *nodes) release(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.releases++
	n.users, n.released = n.users-1, t.releases
	if n.users == 0 && n.throwaway {
		delete(t.byID, n.id)
	}
}

func (t *nodes) load(id string, use use) (*node, error) {
	hash := fnv.New64a()
	hash.Write([]byte(id))
	n := &node{id: id, throwaway: use == createThrowaway, rng: rand.New(rand.NewPCG(t.config.Seed, hash.Sum64()))}
	var err error
	if n.policy, err = t.newPolicy(); err != nil {
		return nil, err
	}
	var state []byte
	if t.config.Load != nil && !n.throwaway {
		if state, err = t.config.Load(id); err == nil && state != nil {
			err = t.config.Import(n.policy, state)
		}
	}
	switch {
	case err != nil:
		return nil, status.Errorf(codes.FailedPrecondition,
			"the state saved for node %q cannot be used, and is left as it is; mend it or move it away: %v", id, err)
	case state == nil && use == existing:
		return nil, status.Errorf(codes.NotFound, "nothing has been learned for node %q", id)
	}
	return n, nil
}

func (t *nodes) newPolicy() (scheduler.Policy, error) {
	policy, err := t.config.New()
	if err != nil {
		return nil, status.Errorf(codes.Internal, "cannot make a policy: %v", err)
	}
	return policy, nil
}

// evict drops the node that has been away longest, if any is away.
func (t *nodes) evict() bool {
	var oldest *node
	for _, n := range t.byID {
		if n.users == 0 && (oldest == nil || n.released < oldest.released) {
			oldest = n
		}
	}
	if oldest == nil {
		return false
	}
	if err := t.save(oldest); err != nil {
		t.config.Log.Error("dropping unsaved state to make room for another node", zap.Error(err))
		oldest.setChanged(false)
	}
	delete(t.byID, oldest.id)
	return true
}

func (t *nodes) saveAll() error {
	t.mu.Lock()
	all := slices.Collect(maps.Values(t.byID))
	t.mu.Unlock()
	var first error
	failures := 0
	for _, n := range all {
		if err := t.save(n); err != nil {
			if failures++; first == nil {
				first = err
			}
		}
	}
	if failures > 1 {
		return fmt.Errorf("%w (and likewise for %d more)", first, failures-1)
	}
	return first
}

func (t *nodes) save(n *node) error {
	if t.config.Save == nil || n.throwaway {
		return nil
	}
	n.saving.Lock()
	defer n.saving.Unlock()
	if !n.setChanged(false) {
		return nil
	}
	state, err := t.export(n)
	if err == nil {
		err = t.config.Save(n.id, state)
	}
	if err != nil {
		n.setChanged(true)
		return fmt.Errorf("cannot save the state of node %q: %w", n.id, err)
	}
	return nil
}

func (n *node) setChanged(changed bool) (was bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	was, n.changed = n.changed, changed
	return was
}

func (t *nodes) export(n *node) ([]byte, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	state, err := t.config.Export(n.policy)
	if len(state) > pluginwire.MaxState {
		return nil, errors.New("the state is over the limit of 64 MiB")
	}
	return state, err
}

// complain logs each kind of trouble with a node at most once a minute, since a
// refused node is back five times a second.
func (t *nodes) complain(message, id string, err error) {
	const maxComplaints = 100
	id = pluginwire.Printable(id, pluginwire.MaxIDSize)
	c, key := &t.complaints, [2]string{message, id}
	c.Lock()
	defer c.Unlock()
	if time.Since(c.since) > time.Minute {
		c.since = time.Now()
		clear(c.seen)
	}
	if !c.seen[key] && len(c.seen) < maxComplaints {
		c.seen[key] = true
		t.config.Log.Warn(message, zap.String("node_id", id), zap.Error(err))
	}
}
