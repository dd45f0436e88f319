package report

import (
	"fmt"
	"io"
	"math"
	"strings"
)

// Chart is some quantities over time, on one axis from 0 to Top.
type Chart struct {
	Title string
	Top   float64
	// Lines take their colours by position.
	Lines []Line
}

// Line has one value for each even step of the time. NaN leaves a gap.
type Line struct {
	Name   string
	Values []float64
}

// WriteCharts writes one picture, with a row for each list of charts.
func WriteCharts(w io.Writer, title string, seconds float64, rows [][]Chart) error {
	const height = 236
	var c canvas
	c.text(12, 22, "start", "faint", title)
	columns := 1
	for i, row := range rows {
		columns = max(columns, len(row))
		for j, chart := range row {
			fmt.Fprintf(&c, `<g transform="translate(%d %d)">`+"\n", j*plotWidth, 28+i*height)
			c.chart(chart, seconds)
			c.WriteString("</g>\n")
		}
	}
	_, err := io.WriteString(w, c.svg(title, plotStyle, float64(columns*plotWidth), float64(34+len(rows)*height)))
	return err
}

func (c *canvas) chart(chart Chart, seconds float64) {
	const left, right, top, bottom = 50, plotWidth - 26, 38, 178
	c.text(12, 22, "start", "head", chart.Title)
	for i := range 5 {
		y := bottom - float64(i)/4*(bottom-top)
		c.grid(left, y, right, y)
		c.text(left-6, y+4, "end", "faint", fmt.Sprintf("%.4g", chart.Top*float64(i)/4))
	}
	for i := range 7 {
		x := left + float64(i)/6*(right-left)
		c.grid(x, top, x, bottom+4)
		c.text(x, bottom+18, "middle", "faint", fmt.Sprintf("%.4g s", seconds*float64(i)/6))
	}
	var names []string
	for series, line := range chart.Lines {
		var path strings.Builder
		const start = "M%.1f %.1fh0"
		format := start
		for i, v := range line.Values {
			if math.IsNaN(v) {
				format = start
				continue
			}
			fmt.Fprintf(&path, format, left+(float64(i)+0.5)/float64(len(line.Values))*(right-left), bottom-min(v/chart.Top, 1)*(bottom-top))
			format = "L%.1f %.1f"
		}
		c.line(path.String(), series, line.Name)
		names = append(names, line.Name)
	}
	c.legend(bottom+42, names, func(i int, x, y float64) { c.line(fmt.Sprintf("M%.1f %.1fh16", x, y), i, names[i]) })
}
