package cores

import (
	"encoding/json"
	"os"
	"testing"
	"time"
)

func seconds(s float64) time.Duration { return time.Duration(s*1e9 + 0.5) }

func TestPublishedLawMatchesTheVectors(t *testing.T) {
	var cases []struct {
		Name       string
		Min        float64 `json:"min_cores"`
		Max        float64 `json:"max_cores"`
		GPUMode    string  `json:"gpu_mode"`
		Scale      float64
		SLA        map[string]float64 `json:"sla_s"`
		Containers []struct{ ID, Function, Node string }
		Steps      []struct {
			CPU map[string]struct {
				Arrived, Completed int
				RT                 float64 `json:"rt_s"`
			}
			GPU   map[string]float64 `json:"gpu_rt_s"`
			Cores map[string]float64
		}
	}
	data, err := os.ReadFile("testdata/controller.json")
	if err == nil {
		err = json.Unmarshal(data, &cases)
	}
	if err != nil || len(cases) == 0 {
		t.Fatal("no cases:", err)
	}
	modes := map[string]GPUMode{"off": GPUIgnore, "subtract": GPUSubtract}
	for _, c := range cases {
		loops, nodes := map[string]*Loop{}, map[string][]*Loop{}
		for _, container := range c.Containers {
			l := new(Loop)
			l.SetGoal(Goal{
				SLA: seconds(c.SLA[container.Function]), Min: TenthsOf(c.Min), Max: TenthsOf(c.Max),
				Law: Published, GPU: modes[c.GPUMode], Scale: c.Scale,
			})
			loops[container.ID], nodes[container.Node] = l, append(nodes[container.Node], l)
		}
		for i, step := range c.Steps {
			for _, container := range c.Containers {
				seen := step.CPU[container.ID]
				w := Window{Active: seen.Arrived, Completed: seen.Completed, Latency: seconds(seen.RT)}
				if rt := step.GPU[container.Function]; rt > 0 {
					w.GPUCompleted, w.GPULatency = 1, seconds(rt)
				}
				loops[container.ID].Measure(w)
			}
			for _, onNode := range nodes {
				Allocate(TenthsOf(c.Max), onNode)
			}
			for id, want := range step.Cores {
				if got := loops[id].Quota(); got != TenthsOf(want) {
					t.Errorf("%s, step %d: %s has %v cores, want %v", c.Name, i, id, got.Cores(), want)
				}
			}
		}
	}
}
