package report

import (
	"fmt"
	"html"
	"strings"
	"unicode"
)

// plotStyle colours plots for light and dark. Series s0 to s9 set color, which
// bars and lines take up through currentColor.
const plotStyle = `svg{--paper:#fff;--ink:#1f2328;--faint:#59636e;--grid:#dfe3e8;font:12px system-ui,sans-serif}
.paper{fill:var(--paper)}svg text{fill:var(--ink)}svg .faint{fill:var(--faint)}svg .head{font-weight:600;font-size:14px}
.grid{stroke:var(--grid)}.whisker{stroke:var(--ink);fill:none}.bar{fill:currentColor}
.line{stroke:currentColor;fill:none;stroke-width:1.8;stroke-linejoin:round;stroke-linecap:round}
.s0{color:#2a78d6}.s1{color:#e8772e}.s2{color:#1aa179}.s3{color:#d6453d}.s4{color:#9467d0}
.s5{color:#c49a06}.s6{color:#de6fb0}.s7{color:#27b0cf}.s8{color:#9c6f57}.s9{color:#868f99}
@media(prefers-color-scheme:dark){svg{--paper:#14181d;--ink:#e6edf3;--faint:#9da7b1;--grid:#30363d}}`

const (
	colours   = 10
	plotWidth = 560
	rowHeight = 22
	charWidth = 7 // a generous mean at 12 px, since text cannot be measured here
	maxLabel  = 32
)

// canvas collects SVG elements. All text goes through its methods, which escape it.
type canvas struct{ strings.Builder }

func escape(s string) string { return html.EscapeString(printable(s)) }

func shorten(s string) string {
	if runes := []rune(s); len(runes) > maxLabel {
		return string(runes[:maxLabel-1]) + "…"
	}
	return s
}

func labelWidth(s string) (width float64) {
	for _, r := range shorten(s) {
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
func (c *canvas) legend(y float64, names []string, mark func(i int, x, y float64)) float64 {
	x := 12.0
	for i, name := range names {
		width := labelWidth(name) + 34
		if x+width > plotWidth {
			x, y = 12, y+18
		}
		mark(i, x, y-4)
		c.text(x+22, y, "start", "", shorten(name))
		x += width
	}
	return y + 12
}

func (c *canvas) svg(label, style string, width, height float64) string {
	if style != "" {
		style = "<style>" + style + "</style>\n"
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %.0f %.0f" width="%.0[1]f" height="%.0[2]f" role="img" aria-label="%s">`+
		"\n%s"+`<rect width="100%%" height="100%%" class="paper"/>`+"\n%s</svg>\n", width, height, escape(label), style, c.String())
}
