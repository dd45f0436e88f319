package report

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/dunlin-faas/dunlin/internal/sys/printable"
)

const jsonVersion = 1

// WriteJSON writes an object with a list of results. If there is only one, its
// offered count and on-time fraction are at the top level too.
func (r *Report) WriteJSON(w io.Writer) error {
	doc := struct {
		Version int      `json:"version"`
		Offered *int64   `json:"offered,omitempty"`
		OnTime  *Figure  `json:"on_time,omitempty"`
		Notes   []string `json:"notes,omitempty"`
		Results []Result `json:"results"`
	}{Version: jsonVersion, Notes: r.notes, Results: r.Results()}
	if len(doc.Results) == 1 {
		doc.Offered, doc.OnTime = &doc.Results[0].Offered, new(Figure)
		if share := doc.Results[0].OnTime; share.known() {
			*doc.OnTime = share
		}
	}
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	return enc.Encode(doc)
}

// WriteCSV writes a row for each result, with an empty task_type, and one for
// each of its types.
func (r *Report) WriteCSV(w io.Writer) error {
	rows := [][]string{{"scenario", "policy", "task_type", "seeds", "offered"}}
	for _, name := range figureNames {
		rows[0] = append(rows[0], name, name+"_ci95")
	}
	for _, res := range r.Results() {
		for _, t := range append([]TypeResult{{Summary: res.Summary}}, res.Types...) {
			row := []string{CSVText(res.Scenario), CSVText(res.Policy), CSVText(t.Name), strconv.Itoa(len(res.Runs)), strconv.FormatInt(t.Offered, 10)}
			for i, mean := range t.fields() {
				row = append(row, mean.plain(""), t.CI95.fields()[i].plain(""))
			}
			rows = append(rows, row)
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// CSVText makes a user's text safe for a cell, which a spreadsheet might run as a formula.
func CSVText(s string) string {
	if s = printable.Label(s); strings.IndexAny(strings.TrimSpace(s), "=+-@") == 0 {
		return "'" + s
	}
	return s
}

// table is one scenario's figures as text, for the terminal and the page.
type table struct {
	Scenario, Caption string
	Header            []string
	Rows              []row
}

type row struct {
	OfType bool
	Cells  []string
}

func newTable(results []Result) table {
	t := table{
		Scenario: printable.Label(results[0].Scenario),
		Caption:  fmt.Sprintf("%g s, 1 seed", results[0].Seconds),
		Header:   []string{"policy", "offered", "on time %", "±95%", "late %", "rejected %", "failed %", "p50 ms", "p99 ms", "tries", "msgs/call", "CPU µs/call"},
	}
	fewest, most := len(results[0].Runs), 0
	for _, res := range results {
		fewest, most = min(fewest, len(res.Runs)), max(most, len(res.Runs))
		t.Rows = append(t.Rows, row{false, cells(res.Policy, res.Summary)})
		if len(res.Types) > 1 {
			for _, ty := range res.Types {
				t.Rows = append(t.Rows, row{true, cells(ty.Name, ty.Summary)})
			}
		}
	}
	if fewest != most {
		t.Caption = fmt.Sprintf("%g s, mean of %d to %d seeds", results[0].Seconds, fewest, most)
	} else if most > 1 {
		t.Caption = fmt.Sprintf("%g s, mean of %d seeds", results[0].Seconds, most)
	}
	for col := len(t.Header) - 1; col > 0; col-- {
		if !slices.ContainsFunc(t.Rows, func(r row) bool { return r.Cells[col] != "-" }) {
			t.Header = slices.Delete(t.Header, col, col+1)
			for i := range t.Rows {
				t.Rows[i].Cells = slices.Delete(t.Rows[i].Cells, col, col+1)
			}
		}
	}
	return t
}

func cells(name string, s Summary) []string {
	return []string{
		printable.Label(name), humanize.Comma(s.Offered),
		fixed(100*s.OnTime, 2), fixed(100*s.CI95.OnTime, 2), fixed(100*s.Late, 2), fixed(100*s.Rejected, 2), fixed(100*s.Failed, 2),
		fixed(s.P50, 1), fixed(s.P99, 1), fixed(s.Tries, 2), fixed(s.Messages, 2), fixed(s.CPU, 1),
	}
}

func fixed(f Figure, decimals int) string {
	if !f.known() {
		return "-"
	}
	return strconv.FormatFloat(float64(f), 'f', decimals, 64)
}

// WriteTable writes a table for each scenario, and then the notes.
func (r *Report) WriteTable(w io.Writer) error {
	var blocks []string
	for _, results := range r.byScenario() {
		blocks = append(blocks, newTable(results).text())
	}
	if len(r.notes) > 0 {
		var b strings.Builder
		for _, n := range r.notes {
			fmt.Fprintf(&b, "note: %s\n", printable.Label(n))
		}
		blocks = append(blocks, b.String())
	}
	_, err := io.WriteString(w, strings.Join(blocks, "\n"))
	return err
}

func (t table) text() string {
	lines := [][]string{t.Header}
	for _, r := range t.Rows {
		line := slices.Clone(r.Cells)
		if r.OfType {
			line[0] = "  " + line[0]
		}
		lines = append(lines, line)
	}
	widths := make([]int, len(t.Header))
	for _, line := range lines {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s (%s)\n", t.Scenario, t.Caption)
	for _, line := range lines {
		fmt.Fprintf(&b, "%-*s", widths[0], line[0])
		for i := 1; i < len(line); i++ {
			fmt.Fprintf(&b, "  %*s", widths[i], line[i])
		}
		b.WriteByte('\n')
	}
	return b.String()
}
