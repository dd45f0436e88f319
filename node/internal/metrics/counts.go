package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
)

// CallCounts sums calls_total for each function.
func (s *Set) CallCounts() map[string]uint64 {
	only := prometheus.NewRegistry()
	only.MustRegister(s.calls)
	families, _ := only.Gather() // A lone counter cannot be inconsistent.
	counts := map[string]uint64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				if label.GetName() == "function" {
					counts[label.GetValue()] += uint64(series.GetCounter().GetValue())
				}
			}
		}
	}
	return counts
}
