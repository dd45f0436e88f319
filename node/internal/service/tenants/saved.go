package tenants

import (
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/spec/tenant"
	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

const (
	usageFile, usageVersion = "usage.json", 1
	saveInterval            = 10 * time.Second
)

// savedUsage is the work done at this node. It has ages rather than periods, so
// the periods may change over a restart.
type savedUsage struct {
	Saved time.Time   `json:"saved"`
	Steps []savedStep `json:"steps"`
}

type savedStep struct {
	AgeNS time.Duration `json:"age_ns"`
	// Tenants has slot-, core- and megabyte-seconds, and the cost.
	Tenants map[string][4]float64 `json:"tenants"`
}

func (s *Service) save() {
	var history []fairshare.Report
	revision := s.saved
	s.Ledger.WithLedger(func(l *fairshare.Ledger, _ time.Duration) {
		if revision = l.Revision(); revision != s.saved {
			history = l.History()
		}
	})
	if revision == s.saved {
		return
	}
	saved := savedUsage{Saved: time.Now()}
	for _, report := range history {
		step := savedStep{report.Age, map[string][4]float64{}}
		for _, e := range report.Entries {
			step.Tenants[e.Tenant] = [4]float64{e.Slots, e.Cores, e.Memory, e.Cost}
		}
		saved.Steps = append(saved.Steps, step)
	}
	if err := s.Dir.Write(usageFile, usageVersion, saved); err != nil {
		s.Log.Warn("cannot save the tenants' usage", zap.Error(err))
		return
	}
	s.saved = revision
}

func (s *Service) restore() error {
	var saved savedUsage
	if _, err := s.Dir.Read(usageFile, usageVersion, &saved); err != nil {
		return s.Dir.SetAside(usageFile, err)
	}
	// A machine without a clock of its own may start in the past.
	down := max(0, time.Since(saved.Saved))
	s.Ledger.WithLedger(func(l *fairshare.Ledger, now time.Duration) {
		l.Recompute(now, nil)
		for _, step := range saved.Steps {
			for name, u := range step.Tenants {
				if down < l.Horizon() && tenant.Valid(name) {
					l.Restore(down+step.AgeNS, fairshare.Entry{Tenant: name, Usage: fairshare.Usage{Slots: u[0], Cores: u[1], Memory: u[2], Cost: u[3]}})
				}
			}
		}
		l.Recompute(now, nil)
	})
	return nil
}
