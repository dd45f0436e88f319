package metrics

import "github.com/prometheus/client_golang/prometheus"

// CallCounts sums calls_total for each function.
func (s *Set) CallCounts() map[string]uint64 {
	counts := map[string]uint64{}
	s.eachCount(func(labels map[string]string, count uint64) { counts[labels["function"]] += count })
	return counts
}

// Outcomes sums calls_total by task type, and then by outcome.
func (s *Set) Outcomes() map[string]map[string]uint64 {
	counts := map[string]map[string]uint64{}
	s.eachCount(func(labels map[string]string, count uint64) {
		if counts[labels["type"]] == nil {
			counts[labels["type"]] = map[string]uint64{}
		}
		counts[labels["type"]][labels["outcome"]] += count
	})
	return counts
}

// eachCount visits the series of calls_total. The map is reused.
func (s *Set) eachCount(visit func(labels map[string]string, count uint64)) {
	only := prometheus.NewRegistry()
	only.MustRegister(s.calls)
	families, _ := only.Gather() // A lone counter cannot be inconsistent.
	labels := map[string]string{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			visit(labels, uint64(series.GetCounter().GetValue()))
		}
	}
}
