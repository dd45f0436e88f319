package report

import (
	"cmp"
	_ "embed"
	"html/template"
	"io"
)

//go:embed page.html
var pageSource string

// WriteHTML writes one page, with tables and plots, that needs no other file
// and no script.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("page").Parse(pageSource)
	if err != nil {
		return err
	}
	type section struct {
		Table table
		Plots template.HTML
	}
	var sections []section
	p := r.palette()
	for _, results := range r.byScenario() {
		plots := onTimePlot(results, p) + actionPlot(results) + timelinePlot(results, p) + latencyPlot(results, p)
		sections = append(sections, section{newTable(results), template.HTML(plots)})
	}
	return page.Execute(w, map[string]any{
		"Title":     cmp.Or(r.Title, "Dunlin routing report"),
		"PlotStyle": template.CSS(plotStyle),
		"Notes":     r.notes,
		"Sections":  sections,
	})
}
