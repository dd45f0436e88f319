package placement

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

type vectorAction struct{ Type, Task, Device, From, To string }

type vectors struct {
	Place []struct {
		Name    string
		Devices []struct {
			ID      string
			Free    int64 `json:"free_mb"`
			Running []string
		}
		Tasks []struct {
			ID     string
			Memory int64 `json:"memory_mb"`
		}
		Expected struct {
			OK      bool
			Mapping map[string]struct {
				Free int64 `json:"free_mb"`
			}
			Actions []vectorAction
		}
	}
	Diff []struct {
		Name             string
		Current, Desired map[string][]string
		Actions          []vectorAction
	}
	Lifecycle []struct {
		Instances int
		Steps     []struct {
			Op      Kind
			OK      bool
			Status  string
			Actions int
		}
	}
}

func loadVectors(t *testing.T) (v vectors) {
	t.Helper()
	data, err := os.ReadFile("testdata/placement.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &v); err != nil {
		t.Fatal(err)
	}
	if len(v.Place) == 0 || len(v.Diff) == 0 || len(v.Lifecycle) == 0 {
		t.Fatal("a section of the vectors is empty")
	}
	return v
}

func sameActions(t *testing.T, name string, actions []Action, want []vectorAction) {
	t.Helper()
	var got []vectorAction
	for _, a := range actions {
		v := vectorAction{Type: string(a.Kind), Task: a.Instance, To: a.To}
		switch a.Kind {
		case Run:
			v.Device = a.Node
		case Migrate:
			v.From = a.Node
		}
		got = append(got, v)
	}
	// "kill", "migrate" and "run" happen to sort in the order of application.
	slices.SortFunc(want, func(a, b vectorAction) int { return strings.Compare(a.Type+a.Task, b.Type+b.Task) })
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", name, got, want)
	}
}

func TestPlaceVectors(t *testing.T) {
	const mb = 1_000_000
	for _, c := range loadVectors(t).Place {
		var free, needs []int64
		current, desired := map[string]string{}, map[string]string{}
		for _, d := range c.Devices {
			free = append(free, d.Free*mb)
			for _, id := range d.Running {
				current[id], desired[id] = d.ID, d.ID
			}
		}
		for _, task := range c.Tasks {
			needs = append(needs, task.Memory*mb)
		}
		placed, err := worstFit(free, needs)
		if !c.Expected.OK {
			if !errors.Is(err, ErrNoRoom) || placed != nil {
				t.Errorf("%s: got %v, %v, want ErrNoRoom", c.Name, placed, err)
			}
			continue
		}
		if err != nil {
			t.Fatalf("%s: %v", c.Name, err)
		}
		for task, d := range placed {
			desired[c.Tasks[task].ID] = c.Devices[d].ID
			free[d] -= needs[task]
		}
		for i, d := range c.Devices {
			if want := c.Expected.Mapping[d.ID].Free * mb; free[i] != want {
				t.Errorf("%s: %s has %d free, want %d", c.Name, d.ID, free[i], want)
			}
		}
		sameActions(t, c.Name, diff(current, desired), c.Expected.Actions)
	}
}

func TestDiffVectors(t *testing.T) {
	invert := func(byNode map[string][]string) map[string]string {
		m := map[string]string{}
		for node, ids := range byNode {
			for _, id := range ids {
				m[id] = node
			}
		}
		return m
	}
	for _, c := range loadVectors(t).Diff {
		sameActions(t, c.Name, diff(invert(c.Current), invert(c.Desired)), c.Actions)
	}
}

func TestLifecycleVectors(t *testing.T) {
	for i, c := range loadVectors(t).Lifecycle {
		instances := map[string]string{}
		for n := range c.Instances {
			instances[fmt.Sprint(n)] = "node"
		}
		status := Running
		for j, step := range c.Steps {
			next, actions, err := status.Transition(step.Op, instances)
			if (err == nil) != step.OK || !strings.EqualFold(string(next), step.Status) || len(actions) != step.Actions {
				t.Errorf("case %d step %d: got %s, %d actions, %v; want %+v", i, j, next, len(actions), err, step)
			}
			status = next
		}
	}
	if next, _, err := Running.Transition(Wake, nil); err == nil || next != Running {
		t.Errorf("waking an app gave %s, %v", next, err)
	}
}
