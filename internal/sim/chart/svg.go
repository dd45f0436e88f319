package chart

import (
	"fmt"
	"html"
	"math"
	"strings"
	"unicode"

	"github.com/dunlin-faas/dunlin/internal/sys/printable"
)

// Style colours charts for light and dark. Series s0 to s9 set color, which
// bars and lines take up through currentColor.
const Style = `svg{--paper:#fff;--ink:#1f2328;--faint:#59636e;--grid:#dfe3e8;font:12px system-ui,sans-serif}
.paper{fill:var(--paper)}svg text{fill:var(--ink)}svg .faint{fill:var(--faint)}svg .head{font-weight:600;font-size:14px}
.grid{stroke:var(--grid)}.whisker{stroke:var(--ink);fill:none}.bar{fill:currentColor}
.line{stroke:currentColor;fill:none;stroke-width:1.8;stroke-linejoin:round;stroke-linecap:round}
.s0{color:#2a78d6}.s1{color:#e8772e}.s2{color:#1aa179}.s3{color:#d6453d}.s4{color:#9467d0}
.s5{color:#c49a06}.s6{color:#de6fb0}.s7{color:#27b0cf}.s8{color:#9c6f57}.s9{color:#868f99}
@media(prefers-color-scheme:dark){svg{--paper:#14181d;--ink:#e6edf3;--faint:#9da7b1;--grid:#30363d}}`

const (
	colours    = 10
	chartWidth = 560
	plotTop    = 38
	rowHeight  = 22
	charWidth  = 7 // a generous mean at 12 px, since text cannot be measured here
	maxLabel   = 32
	maxTitle   = 64
)

// canvas collects SVG elements. All text goes through its methods, which escape it.
type canvas struct{ strings.Builder }

func escape(s string) string {
	return html.EscapeString(printable.Label(s))
}

func shorten(s string, limit int) string {
	if runes := []rune(s); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return s
}

func labelWidth(s string) (width float64) {
	for _, r := range shorten(s, maxLabel) {
		if width += charWidth; unicode.IsUpper(r) {
			width += 1.5
		}
	}
	return width
}

func (c *canvas) text(x, y float64, anchor, class, s string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" text-anchor="%s" class="%s">%s</text>`+"\n", x, y, anchor, class, escape(s))
}

func (c *canvas) bar(x, y, w, h float64, series int, tip string) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" class="bar s%d"><title>%s</title></rect>`+"\n", x, y, w, h, series%colours, escape(tip))
}

func (c *canvas) grid(x1, y1, x2, y2 float64) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fL%.1f %.1f" class="grid"/>`+"\n", x1, y1, x2, y2)
}

// line draws a series. Once the colours run out, they repeat with dashes.
func (c *canvas) line(path string, series int, tip string) {
	dash := "none"
	if series >= colours {
		dash = "5 4"
	}
	fmt.Fprintf(c, `<path d="%s" class="line s%d" stroke-dasharray="%s"><title>%s</title></path>`+"\n", path, series%colours, dash, escape(tip))
}

// legend lays names out in rows from y, and returns the y below them.
func (c *canvas) legend(y float64, all []Series, mark func(s Series, x, y float64)) float64 {
	x := 12.0
	for _, s := range all {
		width := labelWidth(s.Name) + 34
		if x+width > chartWidth {
			x, y = 12, y+18
		}
		mark(s, x, y-4)
		c.text(x+22, y, "start", "", shorten(s.Name, maxLabel))
		x += width
	}
	return y + 12
}

// frame draws a chart's title and its horizontal axis.
func (c *canvas) frame(title string, a Axis, left, right, bottom float64) {
	c.text(12, 22, "start", "head", shorten(title, maxTitle))
	for v, label := range a.ticks {
		x := a.at(v, left, right)
		c.grid(x, plotTop-4, x, bottom+4)
		c.text(x, bottom+18, "middle", "faint", label)
	}
}

func (l Lines) draw(c *canvas) (string, float64) {
	const left, right, bottom = 50, chartWidth - 26, 238
	c.frame(l.Title, l.X, left, right, bottom)
	for v, label := range l.Y.ticks {
		y := l.Y.at(v, bottom, plotTop)
		c.grid(left, y, right, y)
		c.text(left-6, y+4, "end", "faint", label)
	}
	var legend []Series
	for _, line := range l.Lines {
		const start = "M%.1f %.1fh0" // the empty stroke makes a lone point visible
		var path []byte
		format := start
		for _, p := range line.Points {
			if math.IsNaN(p.Y) {
				format = start
			} else {
				path, format = fmt.Appendf(path, format, l.X.at(p.X, left, right), l.Y.at(p.Y, bottom, plotTop)), "L%.1f %.1f"
			}
		}
		c.line(string(path), line.Colour, line.Name)
		legend = append(legend, line.Series)
	}
	return l.Title, c.legend(bottom+42, legend, func(s Series, x, y float64) { c.line(fmt.Sprintf("M%.1f %.1fh16", x, y), s.Colour, s.Name) })
}

func (b Bars) draw(c *canvas) (string, float64) {
	const right = chartWidth - 90
	left, bottom := 0.0, float64(plotTop+len(b.Bars)*rowHeight-4)
	for _, bar := range b.Bars {
		left = max(left, labelWidth(bar.Name)+20)
	}
	x := func(v float64) float64 { return b.X.at(v, left, right) }
	c.frame(b.Title, b.X, left, right, bottom)
	for i, bar := range b.Bars {
		top, sum := float64(plotTop+i*rowHeight), 0.0
		c.text(left-8, top+12, "end", "", shorten(bar.Name, maxLabel))
		c.text(right+10, top+12, "start", "", bar.Label)
		for _, p := range bar.Parts {
			if p.Value > 0 {
				c.bar(x(sum), top, x(sum+p.Value)-x(sum), 16, p.Colour, p.Name+": "+b.X.Label(math.Round(p.Value*10)/10))
				sum += p.Value
			}
		}
		if bar.Margin > 0 {
			fmt.Fprintf(c, `<path d="M%.1f %.1fv8m0 -4H%.1fm0 -4v8" class="whisker"/>`+"\n", x(sum-bar.Margin), top+4, x(sum+bar.Margin))
		}
	}
	if len(b.Legend) == 0 {
		return b.Title, bottom + 28
	}
	return b.Title, c.legend(bottom+40, b.Legend, func(s Series, x, y float64) { c.bar(x+4, y-6, 12, 12, s.Colour, s.Name) })
}

func (c *canvas) svg(label, style string, width, height float64) string {
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %.0f %.0f" width="%.0[1]f" height="%.0[2]f" role="img" aria-label="%s">`+
		"\n%s"+`<rect width="100%%" height="100%%" class="paper"/>`+"\n%s</svg>\n", width, height, escape(label), style, c.String())
}
