package learner

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/dunlin-faas/dunlin/scheduler"
)

var (
	// ErrStateless is returned for a policy that has no learned state.
	ErrStateless = errors.New("this policy learns nothing, so it has no state")
	// ErrNewerState is returned for a state that is sound, but not for this release.
	ErrNewerState = errors.New("the state was written by a newer release")
)

// snapshotVersion numbers the stored format, the meaning of learn's features
// included: change a feature and the weights need a new version and a migration.
const snapshotVersion = 1

type snapshot struct {
	Version int             `json:"version"`
	Policy  string          `json:"policy"`
	State   json.RawMessage `json:"state"`
}

// stateful is a policy with something to save.
type stateful interface {
	Name() string
	// State returns a copy, which later learning leaves alone.
	State() any
	// Restore changes nothing unless the whole state is valid.
	Restore(json.RawMessage) error
}

// Export returns what the policy has learned, as versioned JSON.
func Export(p scheduler.Policy) ([]byte, error) { return Snapshot(p)() }

// Snapshot is Export in two steps, for a policy that is in use. It copies the state,
// which is quick. encode does the slow rest, and no longer touches the policy.
func Snapshot(p scheduler.Policy) (encode func() ([]byte, error)) {
	s, ok := p.(stateful)
	if !ok {
		return func() ([]byte, error) { return nil, ErrStateless }
	}
	name, copied := s.Name(), s.State()
	return func() ([]byte, error) {
		state, err := json.Marshal(copied)
		if err != nil {
			return nil, fmt.Errorf("encode the state of %s: %w", name, err)
		}
		return json.Marshal(snapshot{Version: snapshotVersion, Policy: name, State: state})
	}
}

// Import replaces what the policy has learned by the result of an Export. On
// error the policy is unchanged.
func Import(p scheduler.Policy, data []byte) error {
	s, ok := p.(stateful)
	if !ok {
		return ErrStateless
	}
	var saved snapshot
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\uFEFF")), &saved); err != nil {
		return fmt.Errorf("not an exported policy state: %w", err)
	}
	switch {
	case saved.Version < 1 || saved.State == nil:
		return errors.New(`not an exported policy state: it lacks "version" or "state"`)
	case saved.Version > snapshotVersion:
		return fmt.Errorf("%w: it has format version %d, and this one reads up to %d; upgrade Dunlin", ErrNewerState, saved.Version, snapshotVersion)
	case saved.Policy != s.Name():
		return fmt.Errorf("the state was learned by policy %q, not by %s", saved.Policy, s.Name())
	}
	if err := s.Restore(saved.State); err != nil {
		return fmt.Errorf("bad state for %s: %w", s.Name(), err)
	}
	return nil
}
