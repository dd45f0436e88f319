package cpuquota

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/control/cores"
)

// Report describes the node's CPU and each instance's part in it.
func (c *Controller) Report() adminapi.Cores {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := adminapi.Cores{
		Node: c.config.Name, Law: c.config.CoresLaw, Machine: c.machine, Budget: c.budget.Cores(), Instances: []adminapi.InstanceCores{},
	}
	var allocated cores.Tenths
	for _, s := range c.subjects {
		if s.controlled && !s.loop.Resting() {
			allocated += s.loop.Quota()
		}
		i := s.describe(s.Calls.Backlog().SLA)
		if l := s.Calls.Limit(); s.Serving && l.Calls > 0 {
			i.Concurrency = &adminapi.Concurrency{Limit: adminapi.Limit{Calls: l.Calls, SetBy: l.Cause.String()}, Running: l.Running, Queued: l.Queued}
		}
		r.Instances = append(r.Instances, i)
	}
	r.Allocated = allocated.Cores()
	return r
}

func (s *subject) describe(sla time.Duration) adminapi.InstanceCores {
	now := time.Now()
	i := adminapi.InstanceCores{
		Function: s.Function, Instance: s.ID, Quota: s.inForce.Cores, Limit: s.limit(), Percentile: s.percentile(), SLAMS: sla.Seconds() * 1000,
		CPUSeconds: s.cpu.Seconds(), ThrottledSeconds: s.throttled.Seconds(), QuotaSeconds: s.grantedBy(now),
	}
	if r := s.recent; r.length > 0 {
		i.Used, i.Throttled = r.cpu/r.length, r.throttled/r.length
		if r.calls > 0 && now.Sub(s.lastCall) < forgetAfter {
			i.CallsPerSecond, i.MeanMS, i.TailMS = r.calls/r.length, 1000*r.latency/r.calls, s.tail.Seconds()*1000
		}
	}
	// With fewer than a tenth of its time throttled, the quota is not what holds it back.
	missing := sla > 0 && i.Throttled > 0.1 && (i.MeanMS > i.SLAMS || i.TailMS > i.SLAMS)
	switch {
	case s.Instance.Traits().Remote:
		i.State = adminapi.CoresRemote
	case s.problem != nil:
		i.State, i.Problem = adminapi.CoresUnenforced, s.problem.Error()
	case s.run == 0 || !s.known:
		i.State = adminapi.CoresStarting
	case i.Quota == 0:
		i.State = adminapi.CoresFree
	case missing && i.Quota >= i.Limit:
		i.State = adminapi.CoresLimited
	case !s.controlled:
		i.State = adminapi.CoresFixed
	case s.loop.Resting():
		i.State = adminapi.CoresResting
	default:
		i.State = adminapi.CoresControlled
	}
	return i
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("dunlin_"+name, help, labels, nil)
}

var (
	budgetCores    = describe("cores_budget", "Cores that the core controller shares out.")
	allocatedCores = describe("cores_allocated", "The part of the budget that instances hold.")
)

// instanceMetrics are added up over a function's instances and their GPU variants.
var instanceMetrics = []struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read func(adminapi.InstanceCores) float64
	// A flag is 1 if it is for any instance.
	flag bool
}{
	{describe("function_quota_cores", "The CPU quota in force, or 0 for none.", "function"),
		prometheus.GaugeValue, func(i adminapi.InstanceCores) float64 { return i.Quota }, false},
	{describe("function_limit_cores", "The most that the quota could become now.", "function"),
		prometheus.GaugeValue, func(i adminapi.InstanceCores) float64 { return i.Limit }, false},
	{describe("function_core_limited", "1 while the function misses its SLA and can have no more cores.", "function"),
		prometheus.GaugeValue, inState(adminapi.CoresLimited), true},
	{describe("function_quota_unenforced", "1 while the function should have a quota that cannot be set.", "function"),
		prometheus.GaugeValue, inState(adminapi.CoresUnenforced), true},
	{describe("function_cpu_seconds_total", "CPU time used.", "function"),
		prometheus.CounterValue, func(i adminapi.InstanceCores) float64 { return i.CPUSeconds }, false},
	{describe("function_throttled_seconds_total", "Time held back by the quota, added up over the CPUs.", "function"),
		prometheus.CounterValue, func(i adminapi.InstanceCores) float64 { return i.ThrottledSeconds }, false},
	{describe("function_quota_seconds_total", "The quota added up over time, in core-seconds.", "function"),
		prometheus.CounterValue, func(i adminapi.InstanceCores) float64 { return i.QuotaSeconds }, false},
}

var (
	slaSeconds      = describe("function_sla_seconds", "The function's SLA, or 0 for none.", "function")
	limitCalls      = describe("function_concurrency_limit", "Calls that may run at once, and what set that.", "function", "set_by")
	runningCalls    = describe("function_running_calls", "Calls that are running.", "function")
	queuedCalls     = describe("function_queued_calls", "Calls that wait to start.", "function")
	responseSeconds = describe("function_response_seconds", "Recent mean response time at this node, queueing included.", "function")
)

func inState(state string) func(adminapi.InstanceCores) float64 {
	return func(i adminapi.InstanceCores) float64 {
		if i.State == state {
			return 1
		}
		return 0
	}
}

// Describe implements prometheus.Collector.
func (*Controller) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{budgetCores, allocatedCores, slaSeconds, responseSeconds, limitCalls, runningCalls, queuedCalls} {
		descs <- desc
	}
	for _, m := range instanceMetrics {
		descs <- m.desc
	}
}

// Collect implements prometheus.Collector.
func (c *Controller) Collect(metrics chan<- prometheus.Metric) {
	r := c.Report()
	metrics <- prometheus.MustNewConstMetric(budgetCores, prometheus.GaugeValue, r.Budget)
	metrics <- prometheus.MustNewConstMetric(allocatedCores, prometheus.GaugeValue, r.Allocated)
	functions := map[string][]adminapi.InstanceCores{}
	for _, i := range r.Instances {
		functions[i.Function] = append(functions[i.Function], i)
	}
	for name, instances := range functions {
		for _, m := range instanceMetrics {
			var total float64
			for _, i := range instances {
				total += m.read(i)
			}
			if m.flag {
				total = min(total, 1)
			}
			metrics <- prometheus.MustNewConstMetric(m.desc, m.kind, total, name)
		}
		if l := concurrencyOf(instances); l.Calls > 0 {
			metrics <- prometheus.MustNewConstMetric(limitCalls, prometheus.GaugeValue, float64(l.Calls), name, l.SetBy)
			metrics <- prometheus.MustNewConstMetric(runningCalls, prometheus.GaugeValue, float64(l.Running), name)
			metrics <- prometheus.MustNewConstMetric(queuedCalls, prometheus.GaugeValue, float64(l.Queued), name)
		}
		var calls, latency float64
		for _, i := range instances {
			calls, latency = calls+i.CallsPerSecond, latency+i.CallsPerSecond*i.MeanMS/1000
		}
		metrics <- prometheus.MustNewConstMetric(slaSeconds, prometheus.GaugeValue, instances[0].SLAMS/1000, name)
		metrics <- prometheus.MustNewConstMetric(responseSeconds, prometheus.GaugeValue, latency/max(calls, 1e-9), name)
	}
}

// concurrencyOf adds up the instances' limits and calls. The highest limit names the cause.
func concurrencyOf(instances []adminapi.InstanceCores) (all adminapi.Concurrency) {
	highest := 0
	for _, i := range instances {
		if l := i.Concurrency; l != nil {
			if all.Calls, all.Running, all.Queued = all.Calls+l.Calls, all.Running+l.Running, all.Queued+l.Queued; l.Calls > highest {
				highest, all.SetBy = l.Calls, l.SetBy
			}
		}
	}
	return all
}
