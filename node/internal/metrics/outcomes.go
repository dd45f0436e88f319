package metrics

import "github.com/prometheus/client_golang/prometheus"

// Outcomes sums calls_total by task type, and then by outcome.
func (s *Set) Outcomes() map[string]map[string]uint64 {
	only := prometheus.NewRegistry()
	only.MustRegister(s.calls)
	families, _ := only.Gather() // A lone counter cannot be inconsistent.
	counts := map[string]map[string]uint64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			var taskType, outcome string
			for _, label := range series.GetLabel() {
				switch label.GetName() {
				case "type":
					taskType = label.GetValue()
				case "outcome":
					outcome = label.GetValue()
				}
			}
			if counts[taskType] == nil {
				counts[taskType] = map[string]uint64{}
			}
			counts[taskType][outcome] += uint64(series.GetCounter().GetValue())
		}
	}
	return counts
}
