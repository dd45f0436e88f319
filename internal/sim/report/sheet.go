package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// Sheet is one picture of several charts, two abreast, for comparisons other than
// of routing. Each name has one colour throughout.
type Sheet struct {
	Title string
	Names []string

	canvas      canvas
	charts      int
	top, bottom float64
}

func (s *Sheet) place(draw func() (height float64)) {
	if s.charts%2 == 0 {
		s.top = max(s.bottom, 28)
	}
	fmt.Fprintf(&s.canvas, `<g transform="translate(%d %.0f)">`+"\n", s.charts%2*plotWidth, s.top)
	s.bottom = max(s.bottom, s.top+draw())
	s.canvas.WriteString("</g>\n")
	s.charts++
}

// timeAxis picks round ticks that reach at least to longest, and returns where the axis ends. Times are in seconds.
func timeAxis(longest float64) (end float64, ticks []tick) {
	longest = max(longest, time.Millisecond.Seconds())
	step := math.Pow10(int(math.Floor(math.Log10(longest / 5))))
	for _, factor := range []float64{1, 2, 5, 10} {
		if 5*step*factor >= longest {
			step *= factor
			break
		}
	}
	steps := math.Ceil(longest / step)
	for i := 0.0; i <= steps; i++ {
		ticks = append(ticks, tick{i / steps, fmt.Sprintf("%.6g s", i*step)})
	}
	return steps * step, ticks
}

// Bars adds a chart of one time, in seconds, for each name.
func (s *Sheet) Bars(title string, seconds []float64) {
	c, left := &s.canvas, 0.0
	for _, name := range s.Names {
		left = max(left, labelWidth(name)+20)
	}
	width, bottom := plotWidth-80-left, rowTop(len(seconds))
	end, ticks := timeAxis(slices.Max(seconds))
	s.place(func() float64 {
		c.text(12, 22, "start", "head", title)
		for _, t := range ticks {
			c.grid(left+t.x*width, rowTop(0)-4, left+t.x*width, bottom)
			c.text(left+t.x*width, bottom+14, "middle", "faint", t.label)
		}
		for i, value := range seconds {
			label := fmt.Sprintf("%.1f s", value)
			c.text(left-8, rowTop(i)+12, "end", "", shorten(s.Names[i]))
			c.bar(left, rowTop(i), value/end*width, 16, i, s.Names[i]+": "+label)
			c.text(left+width+10, rowTop(i)+12, "start", "", label)
		}
		return bottom + 24
	})
}

// Moment is a share, from 0 to 1, at a time in seconds.
type Moment struct{ Seconds, Share float64 }

// Lines adds a chart of a share against time, with a line for each name. Each line is in order of time, and not empty.
func (s *Sheet) Lines(title string, lines [][]Moment) {
	longest := 0.0
	for _, line := range lines {
		longest = max(longest, line[len(line)-1].Seconds)
	}
	end, ticks := timeAxis(longest)
	curves := make([]curve, len(lines))
	for i, line := range lines {
		curves[i] = curve{name: s.Names[i], series: i}
		for _, m := range line {
			curves[i].points = append(curves[i].points, point{m.Seconds / end, Figure(m.Share)})
		}
	}
	s.place(func() float64 { return s.canvas.lineChart(title, 0, ticks, curves) })
}

// WriteSVG writes the sheet, once its charts have been added.
func (s *Sheet) WriteSVG(w io.Writer) error {
	s.canvas.text(12, 22, "start", "faint", s.Title)
	_, err := io.WriteString(w, s.canvas.svg(s.Title, plotStyle, 2*plotWidth, s.bottom+6))
	return err
}
