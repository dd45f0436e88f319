package cli

import (
	"encoding/csv"
	"encoding/json"
	"encoding/xml"
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestSimJobsFromGeneratedInputsToEveryOutput(t *testing.T) {
	t.Chdir(t.TempDir())
	sim := func(args string) (string, error) {
		var out strings.Builder
		cmd := newSimCommand()
		cmd.SetArgs(strings.Fields(args))
		cmd.SetOut(&out)
		cmd.SetErr(&strings.Builder{})
		err := cmd.ExecuteContext(t.Context())
		return out.String(), err
	}
	for file, args := range map[string]string{"trace": "job-trace --jobs 5 --tasks 4 --penalty step --ib 1.2", "topo": "job-topology --nodes 3 --racks 2"} {
		text, err := sim(args)
		if err == nil {
			err = os.WriteFile(file, []byte(strings.ReplaceAll(text, `"node1"`, `"=1+1"`)), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	var result struct {
		Mean float64 `json:"mean_ms"`
		Jobs []int64 `json:"job_ms"`
	}
	text, err := sim("jobs trace topo --scheduler SMARTG --json")
	if err != nil || json.Unmarshal([]byte(text), &result) != nil || result.Mean <= 0 || len(result.Jobs) != 5 {
		t.Fatal(err, text)
	}
	text, err = sim("jobs trace topo --scheduler regular,race-job --per-job --csv sum --jobs-csv jobs --tasks-csv tasks --decisions-csv races --occupancy-csv load --svg plot")
	if err != nil || !strings.Contains(text, "job_4") || !strings.Contains(text, "RACE_JOB") {
		t.Fatal(err, text)
	}
	for file, want := range map[string]int{"sum": 2, "jobs": 10, "tasks": 50, "races": 5} {
		data, _ := os.ReadFile(file)
		if rows, err := csv.NewReader(strings.NewReader(string(data))).ReadAll(); err != nil || len(rows) != want+1 || strings.Contains(string(data), ",=") {
			t.Errorf("%s: %v\n%s", file, err, data)
		}
	}
	if data, _ := os.ReadFile("load"); !strings.HasSuffix(string(data), ",0,30000,0,24,0,0\n") {
		t.Errorf("the cluster does not end empty:\n%s", data)
	}
	if data, _ := os.ReadFile("plot"); xml.Unmarshal(data, &struct{}{}) != nil || strings.Contains(string(data), "NaN") {
		t.Errorf("bad plot:\n%s", data)
	}
	if _, err := sim("jobs trace topo --csv trace"); err == nil || !strings.Contains(err.Error(), "would overwrite the input") {
		t.Error(err)
	}
}

func TestSimJobsFlagsAreDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/job-simulator.md")
	if err != nil {
		t.Fatal(err)
	}
	newSimJobsCommand().Flags().VisitAll(func(f *pflag.Flag) {
		name := strings.TrimSuffix(strings.TrimSuffix(f.Name, "-sign"), "-mode")
		if !strings.Contains(string(page), "`--"+name+"`") {
			t.Errorf("--%s is not in docs/job-simulator.md", f.Name)
		}
	})
}
