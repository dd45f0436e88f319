package jobsim

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func simulate(t testing.TB, trace, topology string, args ...string) (*Comparison, error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings := AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	return settings.Run(t.Context(), trace, topology, nil)
}

func asFlags(settings map[string]any) (args []string) {
	for key, value := range settings {
		args = append(args, fmt.Sprintf("--%s=%v", strings.ReplaceAll(key, "_", "-"), value))
	}
	slices.Sort(args)
	return args
}

func TestReferenceRunsMatchExactly(t *testing.T) {
	var vectors struct {
		Scenarios []struct {
			Name, Trace, Topology string
			Config                map[string]any
			Runs                  []struct {
				Options map[string]any
				Source  string
				Result
			}
		}
	}
	data, err := os.ReadFile("testdata/simulation.json")
	if err == nil {
		err = json.Unmarshal(data, &vectors)
	}
	if err != nil || len(vectors.Scenarios) == 0 {
		t.Fatal("no vectors:", err)
	}
	for _, s := range vectors.Scenarios {
		for _, want := range s.Runs {
			if want.Source == "none" {
				continue
			}
			t.Run(s.Name+strings.Join(asFlags(want.Options), ""), func(t *testing.T) {
				c, err := simulate(t, "testdata/"+s.Trace, "testdata/"+s.Topology, append(asFlags(s.Config), asFlags(want.Options)...)...)
				if err != nil {
					t.Fatal(err)
				}
				got := c.Results[0]
				if want.Leaves != nil {
					if got.Count != want.Count || got.Best != want.Best || got.Worst != want.Worst || got.Capped {
						t.Errorf("got %+v, want %+v", got.Leaves, want.Leaves)
					}
				} else if got.Mean != want.Mean || !slices.Equal(got.JobTimes, want.JobTimes) {
					t.Errorf("got %v %v, want %v %v", got.Mean, got.JobTimes, want.Mean, want.JobTimes)
				}
			})
		}
	}
}
