package cpuquota

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/control/cores"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

// retryAfter is the wait after a quota could not be set.
const retryAfter = 2 * time.Second

// subject is one instance. Guarded by Controller.mu, except that of
// Running only Serving ever changes.
type subject struct {
	host.Running
	loop       cores.Loop
	sla        time.Duration
	controlled bool
	// all, unless 0, is its quota for a while after shortAt; see [Controller.offerAll].
	all     float64
	shortAt time.Time
	// run is the instance's Run, which the next group of fields is about.
	run int64

	// asked is the last quota that was set, if known, and inForce what came of it.
	asked, inForce instance.Quota
	known, setting bool
	unenforced     bool
	problem        error
	retryAt        time.Time
	// granted adds up inForce, in core-seconds, until since.
	granted float64
	since   time.Time

	measurements
}

// follow takes a change of SLA, and a restart, which ends any quota.
func (s *subject) follow(b dispatch.Backlog) {
	s.sla = b.SLA
	if run := s.Instance.Run(); run != s.run {
		s.run, s.known, s.retryAt = run, false, time.Time{}
		s.enforce(instance.Quota{})
	}
}

func (s *subject) enforce(q instance.Quota) {
	now := time.Now()
	s.granted, s.since, s.inForce = s.grantedBy(now), now, q
}

func (s *subject) grantedBy(now time.Time) float64 {
	return s.granted + s.inForce.Cores*now.Sub(s.since).Seconds()
}

// limit is the most cores that the instance could have now, or 0 for any.
func (s *subject) limit() float64 {
	if s.controlled && s.problem == nil {
		return max(s.loop.Limit().Cores(), s.inForce.Cores, s.all)
	}
	return s.inForce.Cores
}

// quota is what a controlled instance should have now.
func (s *subject) quota() float64 {
	if s.all > 0 && time.Since(s.shortAt) < time.Second {
		return s.all
	}
	return s.loop.Quota().Cores()
}

// startSetting sets the quota that the instance should have, if that is new. Locked.
func (c *Controller) startSetting(s *subject) {
	want := instance.Quota{Cores: s.Instance.Cores().Max, Period: c.config.QuotaPeriod}
	if s.controlled {
		want.Cores = s.quota()
	}
	if s.run == 0 || s.setting || s.unenforced || s.known && want == s.asked || time.Now().Before(s.retryAt) {
		return
	}
	s.setting = true
	run := s.run
	c.background.Go(func() {
		ctx, cancel := context.WithTimeout(c.alive, patience)
		defer cancel()
		got, err := s.Instance.SetQuota(ctx, want)
		c.mu.Lock()
		defer c.mu.Unlock()
		if s.setting = false; run == s.run && c.alive.Err() == nil {
			c.noteSetting(s, want, got, err)
		}
	})
}

// noteSetting takes the result of setting a quota. Locked.
func (c *Controller) noteSetting(s *subject, want, got instance.Quota, err error) {
	lacking := errors.Is(err, instance.ErrNoQuotas)
	if lacking && want.Cores == 0 {
		err, lacking = nil, false
	}
	if err != nil && s.problem == nil {
		c.log.Warn("cannot set a CPU quota; dunlin doctor may say why", zap.String("function", s.Function), zap.Error(err))
	}
	if s.asked, s.known, s.problem, s.unenforced = want, err == nil, err, lacking; err != nil {
		s.retryAt = time.Now().Add(retryAfter)
	}
	s.enforce(got)
	c.tellRouting(s)
	if s.controlled && s.quota() != want.Cores {
		c.nudge()
	}
}
