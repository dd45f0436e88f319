package placement

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// equipped gives the node devices 0, 1 and so on, with so much free. Those of its
// instances that have memory hold 60 bytes of device 0.
func equipped(n Node, free ...int64) Node {
	for i, bytes := range free {
		n.GPUs = append(n.GPUs, GPU{ID: fmt.Sprint(i), Free: bytes})
	}
	for i := range n.Instances {
		if in := &n.Instances[i]; in.Memory > 0 {
			in.GPU, in.GPUMemory = "0", 60
		}
	}
	return n
}

func hot(n Node) Node { n.GPUs[0].Utilisation = 0.9; return n }

func onGPU(name string, f Function) Function {
	f.Name, f.Revision, f.Memory, f.GPUMemory = name, "v2", 100, 60
	return f
}

func TestPlanWithGPUs(t *testing.T) {
	type nodes = []Node
	only, both := Function{Replicas: 1}, Function{Replicas: 1, GPUOptional: true}
	plain, old := node("z", 9000), node("x", 200, "a/f v1 ready 100")
	for name, c := range map[string]struct {
		f             Function
		nodes         nodes
		actions, says string
	}{
		"goes to the device":       {only, nodes{plain, equipped(node("x", 200), 60)}, "run f@x", ""},
		"no device":                {only, nodes{plain}, "", "it needs a GPU, and no node has one"},
		"devices do not add up":    {only, nodes{plain, equipped(node("x", 200), 50, 40)}, "", "needs 60 B on a GPU but the roomiest eligible one has 50 B"},
		"no memory beside it":      {only, nodes{equipped(node("x", 50), 60), equipped(plain, 10)}, "", "the roomiest eligible node has 50 B"},
		"avoids a busy device":     {only, nodes{hot(equipped(plain, 900)), equipped(node("x", 200), 60)}, "run f@x", ""},
		"takes a busy device":      {both, nodes{plain, hot(equipped(node("x", 200), 60))}, "run f@x", ""},
		"does without":             {both, nodes{plain, equipped(node("x", 200), 10)}, "run f@z", ""},
		"waits for a stop":         {only, nodes{equipped(node("x", 200, "b/g v1 stopping 100"), 0)}, "", "waiting for an instance"},
		"update spares the last":   {only, nodes{equipped(old, 10)}, "", "would leave none serving"},
		"update stays on its GPU":  {both, nodes{plain, equipped(old, 10)}, "run f@x", ""},
		"update ignores its load":  {only, nodes{hot(equipped(old, 60)), equipped(plain, 900)}, "run f@x", ""},
		"update replaces in place": {Function{Replicas: 2}, nodes{equipped(old, 10), equipped(node("y", 200, "a/f v1 ready 100"), 10)}, "kill f.v1@y", "waiting"},
		"lost device":              {only, nodes{equipped(node("x", 200, "a/f v2 failed 100")), equipped(plain, 60)}, "kill f.v2@x, run f@z", ""},
		"stranded placeholder":     {Function{Cold: true}, nodes{equipped(node("x", 200, "a/f v2 cold 0"), 10), equipped(plain, 60)}, "cold f@z", ""},
		"surplus spares the GPU":   {both, nodes{node("w", 200, "a/f v2 ready 100 9"), equipped(node("x", 200, "a/f v2 ready 100"), 0)}, "kill f.v2@w", ""},
		"relief needs a device":    {only, nodes{marked(500, equipped(node("x", 200, "a/f v2 ready 100"), 0)), equipped(plain, 10)}, "", ""},
	} {
		result, err := Plan(App{Name: "a", Functions: []Function{onGPU("f", c.f)}}, nil, c.nodes)
		if said := fmt.Sprint(result.Pending); err != nil || brief(result.Actions) != c.actions || !strings.Contains(said, c.says) || (c.says == "") != (len(result.Pending) == 0) {
			t.Errorf("%s: got %q, pending %s, error %v", name, brief(result.Actions), said, err)
		}
	}
}

func TestADeviceIsNotPromisedTwice(t *testing.T) {
	app := App{Name: "a", Functions: []Function{
		onGPU("e", Function{Replicas: 1, GPUOptional: true}), onGPU("f", Function{Replicas: 1}), onGPU("g", Function{Replicas: 1}), onGPU("h", Function{Replicas: 1}),
	}}
	cluster := func() []Node { return []Node{equipped(node("x", 900), 100, 70)} }
	for _, plan := range []func(App, []App, []Node) (Result, error){Plan, DryRun} {
		nodes := cluster()
		result, err := plan(app, nil, nodes)
		if err != nil || brief(result.Actions) != "run e@x, run f@x, run g@x" || len(result.Pending) != 1 || result.Pending[0].Function != "h" {
			t.Errorf("got %+v, error %v", result, err)
		}
		if !reflect.DeepEqual(nodes, cluster()) {
			t.Errorf("the nodes became %+v", nodes)
		}
	}
}
