package node

import (
	"github.com/prometheus/client_golang/prometheus"
)

// openGPUs adds the metrics. The host has found the devices already, since the
// configured functions need them.
func (n *node) openGPUs() error {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("dunlin_"+name, help, labels, nil)
	}
	var (
		up          = describe("gpu_up", "1 while the device can be used.", "gpu", "model")
		memory      = describe("gpu_memory_bytes", "The device's memory.", "gpu")
		free        = describe("gpu_free_bytes", "Memory on the device that another instance could have.", "gpu")
		utilisation = describe("gpu_utilisation_ratio", "Share of time in which the device lately ran a kernel.", "gpu")
		running     = describe("gpu_running_calls", "Calls that run on the device.", "gpu")
		queued      = describe("gpu_queued_calls", "Calls that wait for the device.", "gpu")
		calls       = describe("variant_calls_total", "Calls completed here by functions that have a GPU variant.", "function", "variant")
	)
	return n.metrics.Registerer().Register(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
		}
		for _, d := range n.host.GPUs() {
			id, works := d.GetId(), 0.0
			if d.GetFault() == "" {
				works = 1
			}
			gauge(up, works, id, d.GetName())
			gauge(memory, float64(d.GetMemoryBytes()), id)
			gauge(free, float64(d.GetFreeBytes()), id)
			gauge(running, float64(d.GetRunning()), id)
			gauge(queued, float64(d.GetQueued()), id)
			if d.GetUtilisation() >= 0 {
				gauge(utilisation, d.GetUtilisation(), id)
			}
		}
		for _, c := range n.dispatcher.Meters.VariantCalls() {
			out <- prometheus.MustNewConstMetric(calls, prometheus.CounterValue, float64(c.OnGPU), c.Function, "gpu")
			out <- prometheus.MustNewConstMetric(calls, prometheus.CounterValue, float64(c.OnCPU), c.Function, "cpu")
		}
	}))
}
