package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	safe "github.com/dunlin-faas/dunlin/internal/sys/printable"
)

// table prints aligned columns. Cells may hold text from elsewhere.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer, headings ...any) table {
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	if len(headings) > 0 {
		t.row(headings...)
	}
	return t
}

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = printable(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(t, strings.Join(texts, "\t"))
}

// flushWith ends the table, and prints notes below it on w.
func (t table) flushWith(w io.Writer, notes []string) error {
	err := t.Flush()
	for i, note := range notes {
		if i == 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintln(w, printableOutput(note))
	}
	return err
}

// printableOutput is printable for a program's output, which may indent with tabs.
func printableOutput(text string) string {
	return printable(strings.ReplaceAll(text, "\t", "    "))
}

// size shows bytes. An overdrawn node has fewer than none.
func size(bytes int64) string {
	if bytes < 0 {
		return "-" + humanize.IBytes(uint64(-bytes))
	}
	return humanize.IBytes(uint64(bytes))
}

// printable keeps text from steering the terminal.
var printable = safe.Text

// millis shows milliseconds, and nothing for 0, which stands for unknown.
func millis(ms float64) string {
	switch {
	case ms == 0:
		return ""
	case ms < 10 && ms > -10:
		return fmt.Sprintf("%.2fms", ms)
	}
	return fmt.Sprintf("%.0fms", ms)
}

// listed joins up to five names, and counts the rest.
func listed(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ","), len(names)-most)
	}
	return strings.Join(names, ",")
}

// loadOf shows running and queued calls, if they are known, and the slots if there are any.
func loadOf(known bool, slots, running, queued int) (inSlots, inQueue string) {
	if !known {
		return "", ""
	} else if slots == 0 {
		return fmt.Sprint(running), fmt.Sprint(queued)
	}
	return fmt.Sprintf("%d/%d", running, slots), fmt.Sprint(queued)
}
