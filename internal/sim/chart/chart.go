// Package chart owns the line and bar charts of reports and benchmarks. A caller
// describes each [Chart], and gets SVG that follows the reader's light or dark
// theme and needs no script. Names may be any text.
//
// It draws for itself: go-analyze/charts would add 1.7 MB to every node's binary,
// and has neither error bars nor colours that follow the reader's theme.
package chart

import (
	"fmt"
	"io"
	"math"
)

// Chart is [Lines] or [Bars].
type Chart interface {
	draw(*canvas) (title string, height float64)
}

// Axis runs from Min to Max in even Steps. Values beyond it are drawn at its end.
type Axis struct {
	Min, Max float64
	Steps    int
	Label    func(value float64) string
}

// Linear is an axis from 0 to limit, with unit after each label.
func Linear(limit float64, steps int, unit string) Axis {
	return Axis{Max: limit, Steps: steps, Label: func(v float64) string {
		if v < 1 {
			return fmt.Sprintf("%.3g%s", v, unit)
		}
		return fmt.Sprintf("%.6g%s", math.Round(v*100)/100, unit)
	}}
}

// Seconds is an axis of round steps that reaches at least to longest.
func Seconds(longest float64) Axis {
	longest = max(longest, 0.001)
	step := math.Pow10(int(math.Floor(math.Log10(longest / 5))))
	for _, factor := range []float64{1, 2, 5, 10} {
		if 5*step*factor >= longest {
			step *= factor
			break
		}
	}
	steps := math.Ceil(longest / step)
	return Linear(steps*step, int(steps), " s")
}

// at places a value between the pixels of the axis's ends.
func (a Axis) at(value, from, to float64) float64 {
	return from + min(max((value-a.Min)/(a.Max-a.Min), 0), 1)*(to-from)
}

func (a Axis) ticks(yield func(value float64, label string) bool) {
	for i := range a.Steps + 1 {
		if v := a.Min + (a.Max-a.Min)*float64(i)/float64(a.Steps); !yield(v, a.Label(v)) {
			return
		}
	}
}

// Series is what a legend names. Colour is any number from 0.
type Series struct {
	Name   string
	Colour int
}

// Lines is a line chart.
type Lines struct {
	Title string
	X, Y  Axis
	Lines []Line
}

// Line joins its points in order. A Y of NaN leaves a gap.
type Line struct {
	Series
	Points []Point
}

// Point is in the units of its chart's axes.
type Point struct{ X, Y float64 }

// Buckets puts values in the middles of equal parts of 0 to limit.
func Buckets(values []float64, limit float64) (points []Point) {
	for i, v := range values {
		points = append(points, Point{(float64(i) + 0.5) / float64(len(values)) * limit, v})
	}
	return points
}

// Bars is a chart of horizontal bars.
type Bars struct {
	Title  string
	X      Axis
	Bars   []Bar
	Legend []Series
}

// Bar has its Name on the left and its Label on the right. Margin, if above 0,
// is the reach of an error bar to either side of its end.
type Bar struct {
	Name, Label string
	Parts       []Part
	Margin      float64
}

// Part is one of a bar's stacked pieces. Its Name shows under the pointer.
type Part struct {
	Series
	Value float64
}

// Inline returns an svg element for a page that has [Style].
func Inline(chart Chart) string {
	var c canvas
	title, height := chart.draw(&c)
	return c.svg(title, "", chartWidth, height)
}

// Write writes one picture, with the charts in rows of that many columns.
func Write(w io.Writer, title string, columns int, charts ...Chart) error {
	var c canvas
	c.text(12, 22, "start", "faint", title)
	columns = max(min(columns, len(charts)), 1)
	top, bottom := 28.0, 28.0
	for i, chart := range charts {
		if i%columns == 0 {
			top = bottom
		}
		fmt.Fprintf(&c, `<g transform="translate(%d %.0f)">`+"\n", i%columns*chartWidth, top)
		_, height := chart.draw(&c)
		bottom = max(bottom, top+height)
		c.WriteString("</g>\n")
	}
	_, err := io.WriteString(w, c.svg(title, "<style>"+Style+"</style>\n", float64(columns*chartWidth), bottom+6))
	return err
}
