package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
)

// palette lists the policies, so that each has one colour throughout a report.
type palette []string

func (r *Report) palette() palette {
	var p palette
	for _, g := range r.groups {
		if !slices.Contains(p, g.policy) {
			p = append(p, g.policy)
		}
	}
	return p
}

func (p palette) series(res Result) int { return slices.Index(p, res.Policy) }

// barRows draws the heading, policy names and percent axis of a bar chart. It
// returns the x of a share and the chart's height.
func (c *canvas) barRows(title string, results []Result) (x func(Figure) float64, height float64) {
	left := 0.0
	for _, res := range results {
		left = max(left, labelWidth(res.Policy)+20)
	}
	x = func(share Figure) float64 { return left + min(max(float64(share), 0), 1)*(plotWidth-90-left) }
	c.text(12, 22, "start", "head", title)
	bottom := rowTop(len(results))
	for share := Figure(0); share <= 1; share += 0.25 {
		c.grid(x(share), rowTop(0)-4, x(share), bottom)
		c.text(x(share), bottom+14, "middle", "faint", fixed(100*share, 0)+"%")
	}
	for i, res := range results {
		c.text(left-8, rowTop(i)+12, "end", "", shorten(res.Policy))
	}
	return x, bottom + 24
}

func rowTop(i int) float64 { return float64(38 + i*rowHeight) }

func (c *canvas) onTimeBars(title string, results []Result, p palette) (height float64) {
	x, height := c.barRows(title, results)
	for i, res := range results {
		label := fixed(100*res.OnTime, 1)
		if res.OnTime.known() {
			c.bar(x(0), rowTop(i), x(res.OnTime)-x(0), 16, p.series(res), res.Policy+": "+label+"%")
		}
		if ci := res.CI95.OnTime; ci.known() {
			label += " ± " + fixed(100*ci, 1)
			fmt.Fprintf(c, `<path d="M%.1f %.1fv8m0 -4H%.1fm0 -4v8" class="whisker"/>`+"\n", x(res.OnTime-ci), rowTop(i)+4, x(res.OnTime+ci))
		}
		c.text(x(1)+10, rowTop(i)+12, "start", "", label)
	}
	return height
}

func onTimePlot(results []Result, p palette) string {
	const title = "On-time share, with 95% intervals over seeds"
	var c canvas
	height := c.onTimeBars(title, results, p)
	return c.svg(title, "", plotWidth, height)
}

// actionPlot shows all decisions where every result has them, and otherwise
// each call's last action. It is empty if no action is known.
func actionPlot(results []Result) string {
	title, counts := "Action mix, of all decisions", func(r Result) map[string]int64 { return r.Decisions }
	if slices.ContainsFunc(results, func(r Result) bool { return len(r.Decisions) == 0 }) {
		title, counts = "Action mix, of each call's last action", func(r Result) map[string]int64 { return r.Actions }
	}
	var c canvas
	x, height := c.barRows(title, results)
	shown := 0
	for i, res := range results {
		var mix [len(actionNames)]int64
		var total, before int64
		for action, n := range counts(res) {
			mix[actionIndex(action)] += n
			total += n
		}
		for a, n := range mix {
			if n > 0 {
				from, to := x(ratio(before, total)), x(ratio(before+n, total))
				c.bar(from, rowTop(i), to-from, 16, a, actionNames[a]+": "+fixed(100*ratio(n, total), 1)+"%")
				before, shown = before+n, max(shown, a+1)
			}
		}
	}
	if shown == 0 {
		return ""
	}
	height = c.legend(height+12, actionNames[:shown], func(a int, x, y float64) { c.bar(x+4, y-6, 12, 12, a, actionNames[a]) })
	return c.svg(title, "", plotWidth, height)
}

// point and tick have x from 0 at the left of a line chart to 1 at its right.
type point struct {
	x     float64
	share Figure
}

type tick struct {
	x     float64
	label string
}

// curve is one line of a chart, in the colour of its series.
type curve struct {
	name   string
	series int
	points []point
}

// linePlot draws a share for each policy, on an axis from floor to 100%.
func linePlot(title string, results []Result, p palette, floor Figure, ticks []tick, points func(Result) []point) string {
	var curves []curve
	for _, res := range results {
		curves = append(curves, curve{res.Policy, p.series(res), points(res)})
	}
	var c canvas
	height := c.lineChart(title, floor, ticks, curves)
	return c.svg(title, "", plotWidth, height)
}

func (c *canvas) lineChart(title string, floor Figure, ticks []tick, curves []curve) (height float64) {
	const left, right, top, bottom = 50, plotWidth - 26, 38, 238
	x := func(v float64) float64 { return left + v*(right-left) }
	y := func(share Figure) float64 { return bottom - float64((share-floor)/(1-floor))*(bottom-top) }
	c.text(12, 22, "start", "head", title)
	for i := range 6 {
		share := floor + (1-floor)*Figure(i)/5
		c.grid(left, y(share), right, y(share))
		c.text(left-6, y(share)+4, "end", "faint", fixed(100*share, 0)+"%")
	}
	for _, t := range ticks {
		c.grid(x(t.x), top, x(t.x), bottom+4)
		c.text(x(t.x), bottom+18, "middle", "faint", t.label)
	}
	var names []string
	for _, line := range curves {
		var path strings.Builder
		format := "M%.1f %.1fh0" // the empty stroke makes a lone point visible
		for _, pt := range line.points {
			if pt.share.known() {
				fmt.Fprintf(&path, format, x(pt.x), y(pt.share))
				format = "L%.1f %.1f"
			}
		}
		c.line(path.String(), line.series, line.name)
		names = append(names, line.name)
	}
	return c.legend(bottom+42, names, func(i int, x, y float64) {
		c.line(fmt.Sprintf("M%.1f %.1fh16", x, y), curves[i].series, names[i])
	})
}

func timelinePlot(results []Result, p palette) string {
	floor := Figure(0.9)
	for _, res := range results {
		for _, share := range res.Timeline {
			if share < floor {
				floor = Figure(math.Floor(float64(share)*10) / 10)
			}
		}
	}
	var ticks []tick
	for i := range 7 {
		seconds := results[0].Seconds * float64(i) / 6
		ticks = append(ticks, tick{float64(i) / 6, fmt.Sprintf("%g s", math.Round(seconds*100)/100)})
	}
	return linePlot("On-time share over time", results, p, floor, ticks, func(res Result) []point {
		var points []point
		for i, share := range res.Timeline {
			points = append(points, point{(float64(i) + 0.5) / timeBuckets, share})
		}
		return points
	})
}

// latencyPlot is empty if no call was answered. Its logarithmic axis spans
// whole decades and leaves out the fastest and slowest thousandth.
func latencyPlot(results []Result, p palette) string {
	first, last := curvePoints, 0
	for _, res := range results {
		if answered := res.within[curvePoints-1]; answered > 0 {
			first = min(first, slices.IndexFunc(res.within[:], func(f Figure) bool { return f > answered*0.001 }))
			last = max(last, slices.IndexFunc(res.within[:], func(f Figure) bool { return f >= answered*0.999 }))
		}
	}
	if first > last {
		return ""
	}
	first = max(first-1, 0) / curvePerDecade * curvePerDecade
	last = min((last/curvePerDecade+1)*curvePerDecade, curvePoints-1)
	x := func(i int) float64 { return float64(i-first) / float64(last-first) }
	var ticks []tick
	for i := first; i <= last; i += curvePerDecade {
		decade := i / curvePerDecade
		unit := min(decade/3, 2)
		ticks = append(ticks, tick{x(i), fmt.Sprintf("%g %s", math.Pow10(decade-3*unit), [...]string{"µs", "ms", "s"}[unit])})
	}
	return linePlot("Latency: share of offered calls answered within a time", results, p, 0, ticks, func(res Result) []point {
		var points []point
		for i := first; i <= last; i++ {
			points = append(points, point{x(i), res.within[i]})
		}
		return points
	})
}

// WriteSVG writes one picture of the on-time share by scenario and policy.
func (r *Report) WriteSVG(w io.Writer) error {
	const title = "On-time share of offered calls, with 95% intervals over seeds"
	scenarios, p := r.byScenario(), r.palette()
	columns := min(max(len(scenarios), 1), 2)
	var c canvas
	c.text(12, 22, "start", "faint", title)
	top, bottom := 28.0, 28.0
	for i, results := range scenarios {
		if i%columns == 0 {
			top = bottom
		}
		fmt.Fprintf(&c, `<g transform="translate(%d %.0f)">`+"\n", i%columns*plotWidth, top)
		bottom = max(bottom, top+c.onTimeBars(shorten(results[0].Scenario), results, p))
		c.WriteString("</g>\n")
	}
	_, err := io.WriteString(w, c.svg(title, plotStyle, float64(columns*plotWidth), bottom+6))
	return err
}
