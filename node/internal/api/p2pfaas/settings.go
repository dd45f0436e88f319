package p2pfaas

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

const settingsFile, settingsVersion = "p2pfaas.json", 1

// settings are what the routes have changed.
type settings struct {
	Capacity  *override[capacity]      `json:"capacity,omitempty"`
	Scheduler *override[schedulerSpec] `json:"scheduler,omitempty"`
	Machine   machine                  `json:"machine"`
	Learner   learnerParameters        `json:"learner"`
}

// override stands in for settings of the node's, for as long as those stay as they
// were. Otherwise an edit of the configuration would seem to do nothing.
type override[T any] struct {
	Value    T      `json:"value"`
	Replaces string `json:"replaces"`
}

func (d *Dialect) configuredCapacity() string {
	c := d.configured()
	return fmt.Sprintf("slots=%d queue=%d", c.Slots, c.Queue)
}

func (d *Dialect) configuredRouting() string {
	return fmt.Sprintf("policy=%s options=%v learner=%s", d.Config.Policy, d.Config.PolicyOptions, d.Config.Learner)
}

func (s *settings) check() error {
	err := errors.Join(s.Machine.check(), s.Learner.check())
	if s.Capacity != nil {
		err = errors.Join(err, s.Capacity.Value.check())
	}
	if s.Scheduler != nil {
		_, unknown := translate(s.Scheduler.Value)
		err = errors.Join(err, unknown)
	}
	return err
}

func (d *Dialect) restoreSettings() (err error) {
	s := settings{Learner: defaultParameters}
	if _, err = d.Dir.Read(settingsFile, settingsVersion, &s); err == nil {
		err = damaged(s.check())
	}
	if err != nil {
		if s, err = (settings{Learner: defaultParameters}), d.Dir.SetAside(settingsFile, err); err != nil {
			return err
		}
	}
	stored := s
	if s.Capacity != nil && s.Capacity.Replaces != d.configuredCapacity() {
		s.Capacity = nil
	}
	if s.Scheduler != nil && s.Scheduler.Replaces != d.configuredRouting() {
		s.Scheduler = nil
	}
	if s.Capacity != stored.Capacity || s.Scheduler != stored.Scheduler {
		if err := d.Dir.Write(settingsFile, settingsVersion, s); err != nil {
			return err
		}
	}
	d.settings = s
	if d.coach, err = openCoach(&d.Options, s.Learner); err != nil {
		return err
	}
	if s.Capacity != nil || s.Scheduler != nil {
		d.Log.Info("what was posted to the P2PFaaS ports replaces slots and queue, or the policy; delete its file to undo that",
			zap.String("file", filepath.Join(d.Dir.Path(), settingsFile)))
	}
	return errors.Join(d.applyCapacity(), d.applyScheduler(), d.applyMachine())
}

func damaged(err error) error {
	if err != nil {
		err = errors.Join(datadir.ErrDamaged, err)
	}
	return err
}

// change edits a copy of the settings, stores that and applies it. After an error
// they are as they were.
func (d *Dialect) change(edit func(*settings) error, apply func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	old, next := d.settings, d.settings
	if err := edit(&next); err != nil {
		return err
	}
	if err := d.Dir.Write(settingsFile, settingsVersion, next); err != nil {
		return err
	}
	d.settings = next
	err := apply()
	if err != nil {
		d.settings = old
		err = errors.Join(err, d.Dir.Write(settingsFile, settingsVersion, old))
	}
	return err
}

// merging is a route that merges its body into the settings. The body is read
// first, so that a slow client holds up nobody.
func (d *Dialect) merging(edit func(body []byte, s *settings) error, apply func() error) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := readBody(w, r)
		if err != nil {
			return err
		}
		return d.change(func(s *settings) error { return edit(body, s) }, apply)
	}
}

func (d *Dialect) current() settings {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.settings
}

// within checks the range of a number that a client has sent.
func within[T cmp.Ordered](key string, value, least, most T) error {
	if value >= least && value <= most {
		return nil
	}
	return fmt.Errorf("%s is %v; it must be from %v to %v", key, value, least, most)
}
