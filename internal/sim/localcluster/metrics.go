package localcluster

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Metrics holds one scrape, keyed by a series' name with its labels.
type Metrics map[string]float64

// Metrics scrapes the node.
func (n *Node) Metrics(ctx context.Context) (Metrics, error) {
	var text []byte
	if err := n.Admin.Do(ctx, http.MethodGet, "/metrics", nil, &text); err != nil {
		return nil, err
	}
	m := Metrics{}
	for line := range strings.Lines(string(text)) {
		cut := strings.LastIndexByte(line, ' ')
		if cut < 0 || line[0] == '#' {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
		if err != nil {
			return nil, fmt.Errorf("metrics of %s: %w", n.Name, err)
		}
		m[line[:cut]] = value
	}
	return m, nil
}

// Sum adds up a metric's series that have all the labels, each given as
// name="value".
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	for series, value := range m {
		own, rest, _ := strings.Cut(series, "{")
		if own == name && !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(rest, label) }) {
			sum += value
		}
	}
	return sum
}
