package demo

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/loadgen"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/sim/report"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

const (
	// Below this share of decisions, a row no longer shows what the plug-in does.
	leastByPlugin = 0.95
	// A sender that is this late shows that the machine, not the policy, is the limit.
	starvedLag = 10 * time.Millisecond
)

// row is what became of an entrant's calls.
type row struct {
	entrant
	*loadgen.Result
	decisions, byPlugin float64
}

func introduce(out io.Writer, w *workload.Workload, seed uint64) error {
	calls := make([]float64, len(w.Nodes))
	for arrivals := w.Arrivals(seed); ; {
		a, ok := arrivals.Next()
		if !ok {
			break
		}
		calls[a.Node]++
	}
	seconds := w.Duration.Seconds()
	_, err := fmt.Fprintf(out, `%d node processes serve five ordinary functions: a server with two workers, an API that waits for
its database, one that computes, one that calls the API, and one that streams. The nodes are told only
their commands and SLAs. The load is skewed: one node gets %.0f calls a second, another %.0f.
Each policy runs for %v.

`, len(w.Nodes), slices.Max(calls)/seconds, slices.Min(calls)/seconds, w.Duration)
	return err
}

func percent(share report.Figure) string { return figure("%.1f%%", 100*share) }

func figure(format string, f report.Figure) string {
	if math.IsNaN(float64(f)) {
		return "-"
	}
	return fmt.Sprintf(format, float64(f))
}

func printTable(out io.Writer, rows []row) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "POLICY\tCALLS\tON TIME\tLATE\tREJECTED\tFAILED\tP50\tP99")
	for _, r := range rows {
		run := r.Run
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", r.label, run.Offered, percent(run.OnTime), percent(run.Late),
			percent(run.Rejected), percent(run.Failed), figure("%.0f ms", run.P50), figure("%.0f ms", run.P99))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(&text, "\nShares are of all calls; latencies are of those answered.\n%s\n", settingsNote)
	for _, r := range rows {
		for _, note := range r.notes() {
			fmt.Fprintf(&text, "%s: %s.\n", r.label, note)
		}
	}
	_, err := fmt.Fprint(out, "\n", text.String())
	return err
}

func printJSON(out io.Writer, rows []row) error {
	type result struct {
		Policy string `json:"policy"`
		report.Sample
		Notes []string `json:"notes,omitempty"`
	}
	var results []result
	for _, r := range rows {
		results = append(results, result{r.label, r.Run.Sample, r.notes()})
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(map[string]any{"results": results})
}

// notes say what a reader must know before trusting the row.
func (r row) notes() (notes []string) {
	if r.overGRPC && r.decisions > 0 {
		share := r.byPlugin / r.decisions
		note := fmt.Sprintf("a separate `dunlin learner` made %s of %.0f decisions", percent(report.Figure(share)), r.decisions)
		if share < leastByPlugin {
			note += "; it was too slow for the rest, so this row partly shows the nodes' own policy"
		}
		notes = append(notes, note)
	}
	if r.LagP99 > starvedLag {
		notes = append(notes, fmt.Sprintf("the machine was short of CPU (calls were sent up to %v late), which lowers this row",
			r.LagMax.Round(time.Millisecond)))
	}
	for _, cause := range r.Causes {
		if !strings.HasPrefix(cause.Text, "HTTP 503") {
			notes = append(notes, fmt.Sprintf("%d calls failed with %s", cause.Calls, cause.Text))
		}
	}
	return notes
}

func printInvitation(out io.Writer, cluster *localcluster.Cluster, dashboard string) error {
	url, binary := cluster.Nodes[0].URL, shellWord(cluster.Binary)
	flags := "--node " + url + " --cluster-key-file " + shellWord(cluster.KeyFile)
	_, err := fmt.Fprintf(out, `
The last cluster stays up until Ctrl-C, under a light load. Watch it in a browser:

  %[5]s

Or try, in another terminal:

  curl -i -H 'X-Call-Id: hello' -d 'some text' %[1]s/function/echo
  curl -i '%[1]s/function/order?wait=50'
  %[2]s peers %[3]s
  %[2]s explain hello %[3]s
  %[2]s explain %[3]s

The nodes' settings and logs are in %[4]s.
`, url, binary, flags, cluster.Dir, dashboard)
	return err
}

var plainWord = regexp.MustCompile(`^[\w./:@+-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
