package report

import (
	"math"
	"strconv"
)

// Figure is a measurement. It is NaN, and null in JSON, where nothing was measured.
type Figure float64

var missing = Figure(math.NaN())

func (f Figure) known() bool { return !math.IsNaN(float64(f)) }

// MarshalJSON implements json.Marshaler.
func (f Figure) MarshalJSON() ([]byte, error) { return []byte(f.plain("null")), nil }

// plain keeps nine digits, which hides the rounding of sums.
func (f Figure) plain(ifMissing string) string {
	if !f.known() {
		return ifMissing
	}
	return strconv.FormatFloat(float64(f), 'g', 9, 64)
}

func ratio(a, b int64) Figure {
	if b == 0 {
		return missing
	}
	return Figure(float64(a) / float64(b))
}

// Figures describes a set of calls. The first four are fractions that add up to 1.
type Figures struct {
	OnTime   Figure `json:"on_time"`
	Late     Figure `json:"late"`
	Rejected Figure `json:"rejected"`
	Failed   Figure `json:"failed"`
	P50      Figure `json:"p50_ms"`
	P99      Figure `json:"p99_ms"`
	Tries    Figure `json:"tries_per_call"`
	// Messages and CPU are known for whole runs only, not by task type.
	Messages Figure `json:"messages_per_call"`
	CPU      Figure `json:"cpu_us_per_call"`
}

// figureNames is in the order of Figures.fields.
var figureNames = [...]string{"on_time", "late", "rejected", "failed", "p50_ms", "p99_ms", "tries_per_call", "messages_per_call", "cpu_us_per_call"}

func (f *Figures) fields() [len(figureNames)]*Figure {
	return [...]*Figure{&f.OnTime, &f.Late, &f.Rejected, &f.Failed, &f.P50, &f.P99, &f.Tries, &f.Messages, &f.CPU}
}

// Sample is the figures of one run.
type Sample struct {
	Offered int64 `json:"offered"`
	Figures
}

// Summary is the mean of several runs' figures. Offered is their total.
type Summary struct {
	Sample
	// CI95 holds the half-widths of the 95% intervals; one run gives none.
	CI95 Figures `json:"ci95"`
}

func summarise(samples []Sample) Summary {
	var s Summary
	for _, sample := range samples {
		s.Offered += sample.Offered
	}
	means, widths := s.fields(), s.CI95.fields()
	for i := range means {
		var values []float64
		for _, sample := range samples {
			if f := *sample.fields()[i]; f.known() {
				values = append(values, float64(f))
			}
		}
		*means[i], *widths[i] = meanAndInterval(values)
	}
	return s
}

func meanAndInterval(values []float64) (mean, halfWidth Figure) {
	if len(values) == 0 {
		return missing, missing
	}
	n := float64(len(values))
	var sum, squares float64
	for _, v := range values {
		sum += v
	}
	if len(values) == 1 {
		return Figure(sum), missing
	}
	for _, v := range values {
		squares += (v - sum/n) * (v - sum/n)
	}
	return Figure(sum / n), Figure(student975(len(values)-1) * math.Sqrt(squares/(n-1)/n))
}

// student975 is the 97.5th percentile of Student's t. Past the table it is the
// Cornish-Fisher series around the normal's, good to 0.001.
func student975(degrees int) float64 {
	table := [...]float64{12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228}
	if degrees <= len(table) {
		return table[degrees-1]
	}
	v := float64(degrees)
	return 1.959964 + 2.37227/v + 2.82250/(v*v) + 2.55585/(v*v*v)
}
