package report

import (
	"cmp"
	_ "embed" // for the style sheet
	"fmt"
	"html"
	"io"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/sim/chart"
	"github.com/dunlin-faas/dunlin/internal/sys/printable"
)

//go:embed page.css
var pageStyle string

// pageHead takes the title, and then the styles.
const pageHead = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>%[1]s</title>
<style>
%[2]s
</style>
</head>
<body>
<h1>%[1]s</h1>
<p>The on-time share is calls answered successfully within their deadline, over all calls offered: a rejected call is a miss.
Percentiles are of answered calls. Offered calls are summed over seeds.</p>
`

// WriteHTML writes one page, with tables and plots, that needs no other file
// and no script.
//
// It uses no template: those call methods by name, so the linker would have to keep
// every exported method in the binary, and each node would hold megabytes more.
func (r *Report) WriteHTML(w io.Writer) error {
	var page strings.Builder
	fmt.Fprintf(&page, pageHead, escape(cmp.Or(r.Title, "Dunlin routing report")), pageStyle+chart.Style)
	if len(r.notes) > 0 {
		fmt.Fprintf(&page, "<ul>%s</ul>\n", elements("<li>", r.notes, "</li>"))
	}
	scenarios := r.byScenario()
	if len(scenarios) > 1 {
		page.WriteString("<nav>")
		for i, results := range scenarios {
			fmt.Fprintf(&page, `<a href="#scenario%d">%s</a> `, i, escape(results[0].Scenario))
		}
		page.WriteString("</nav>\n")
	}
	for i, results := range scenarios {
		t := newTable(results)
		fmt.Fprintf(&page, "<h2 id=\"scenario%d\">%s <small>%s</small></h2>\n", i, escape(t.Scenario), escape(t.Caption))
		onTime := chart.Inline(r.onTimeChart("On-time share, with 95% intervals over seeds", results))
		fmt.Fprintf(&page, "<div class=\"plots\">\n%s</div>\n", onTime+actionChart(results)+r.timelineChart(results)+r.latencyChart(results))
		fmt.Fprintf(&page, "<div class=\"scroll\"><table>\n<tr>%s</tr>\n", elements(`<th scope="col">`, t.Header, "</th>"))
		for _, row := range t.Rows {
			class := "policy"
			if row.OfType {
				class = "type"
			}
			fmt.Fprintf(&page, "<tr class=%q>%s</tr>\n", class, elements("<td>", row.Cells, "</td>"))
		}
		page.WriteString("</table></div>\n")
	}
	page.WriteString("</body>\n</html>\n")
	_, err := io.WriteString(w, page.String())
	return err
}

func escape(s string) string { return html.EscapeString(printable.Label(s)) }

// elements escapes each text, and puts it between the tags.
func elements(start string, texts []string, end string) string {
	var b strings.Builder
	for _, text := range texts {
		b.WriteString(start + escape(text) + end)
	}
	return b.String()
}
