package tenants

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/spec/tenant"
	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

const (
	askTimeout = 2 * time.Second
	// maxSeries is how many of the heaviest tenants have metrics.
	maxSeries = 100
)

// Shares asks every node for its usage, and sums it.
func (s *Service) Shares(ctx context.Context) adminapi.Shares {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	request := s.gossip.request()
	request.OwnOnly = true
	silent := s.gossip.pull(ctx, s.Peers.Members()[1:], askTimeout, request)
	s.gossip.sum()
	return adminapi.Shares{Order: s.Config.ShareOrder, WindowMS: s.gossip.horizon.Milliseconds(), Tenants: s.standings(), Silent: silent}
}

func (s *Service) standings() []adminapi.Standing {
	var all []fairshare.Standing
	s.Ledger.WithLedger(func(l *fairshare.Ledger, _ time.Duration) { all = l.Standings() })
	// Idle tenants' shares go to the busy ones.
	var cost, projectShares float64
	userShares := map[string]float64{}
	for _, t := range all {
		if project := tenant.Project(t.Tenant); t.Cost > 0 {
			if userShares[project] == 0 {
				projectShares += t.ProjectShare
			}
			cost, userShares[project] = cost+t.Cost, userShares[project]+t.Share
		}
	}
	list := make([]adminapi.Standing, len(all))
	for i, t := range all {
		list[i] = adminapi.Standing{
			Tenant: t.Tenant, ProjectShare: t.ProjectShare, UserShare: t.Share,
			SlotSeconds: t.Slots, CoreSeconds: t.Cores, MegabyteSeconds: t.Memory, Cost: t.Cost,
			CoresFactor: t.CoresFactor, MemoryFactor: t.MemoryFactor, Priority: t.Priority,
		}
		if t.Cost > 0 {
			list[i].Used, list[i].Entitled = t.Cost/cost, t.ProjectShare/projectShares*t.Share/userShares[tenant.Project(t.Tenant)]
		}
	}
	slices.SortFunc(list, func(a, b adminapi.Standing) int {
		return cmp.Or(cmp.Compare(b.Cost, a.Cost), cmp.Compare(a.Tenant, b.Tenant))
	})
	return list
}

var gauges = []struct {
	desc *prometheus.Desc
	read func(adminapi.Standing) float64
}{
	{describe("used_ratio", "A tenant's part of the cluster's recent usage."), func(t adminapi.Standing) float64 { return t.Used }},
	{describe("entitled_ratio", "A tenant's share among those with recent usage."), func(t adminapi.Standing) float64 { return t.Entitled }},
	{describe("slot_seconds", "A tenant's decayed time in slots."), func(t adminapi.Standing) float64 { return t.SlotSeconds }},
	{describe("core_seconds", "A tenant's decayed use of cores."), func(t adminapi.Standing) float64 { return t.CoreSeconds }},
	{describe("memory_byte_seconds", "A tenant's decayed use of memory."), func(t adminapi.Standing) float64 { return t.MegabyteSeconds * 1e6 }},
}

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("dunlin_tenant_"+name, help, []string{"tenant"}, nil)
}

// Describe implements prometheus.Collector.
func (s *Service) Describe(to chan<- *prometheus.Desc) {
	for _, g := range gauges {
		to <- g.desc
	}
}

// Collect implements prometheus.Collector.
func (s *Service) Collect(to chan<- prometheus.Metric) {
	for i, t := range s.standings() {
		if i == maxSeries || t.Cost == 0 {
			return
		}
		for _, g := range gauges {
			to <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, g.read(t), t.Tenant)
		}
	}
}
