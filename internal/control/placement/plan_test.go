package placement

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// node builds a node from instances written as "app/function revision state
// memory [age [calls]]". An instance's ID is function.revision@node, and a ' for each twin before it.
func node(id string, free int64, instances ...string) Node {
	n := Node{ID: id, Arch: "amd64", Free: free}
	for _, text := range instances {
		var in Instance
		var age int
		_, _ = fmt.Sscan(strings.Replace(text, "/", " ", 1), &in.App, &in.Function, &in.Revision, &in.State, &in.Memory, &age, &in.InFlight)
		in.ID, in.Age = in.Function+"."+in.Revision+"@"+id, time.Duration(age)*time.Second
		for slices.ContainsFunc(n.Instances, func(other Instance) bool { return other.ID == in.ID }) {
			in.ID += "'"
		}
		n.Instances = append(n.Instances, in)
	}
	return n
}

func cordoned(n Node) Node { n.Cordoned = true; return n }

func cored(cores, idle float64, n Node) Node { n.Cores, n.IdleCores = cores, idle; return n }

func marked(mark int64, n Node) Node { n.LowWater = mark; return n }

func brief(actions []Action) string {
	var words []string
	for _, a := range actions {
		switch {
		case a.Kind == Run && a.Cold:
			words = append(words, "cold "+a.Function+"@"+a.Node)
		case a.Kind == Run:
			words = append(words, "run "+a.Function+"@"+a.Node)
		case a.Kind == Migrate:
			words = append(words, "migrate "+a.Instance+" to "+a.Revision+"@"+a.To)
		default:
			words = append(words, string(a.Kind)+" "+a.Instance)
		}
	}
	return strings.Join(words, ", ")
}

func TestPlan(t *testing.T) {
	type nodes = []Node
	one, two := Function{Replicas: 1}, Function{Replicas: 2}
	cold, stateful := Function{Cold: true}, Function{Replicas: 1, Stateful: true}
	tried := func(replicas int) Function {
		return Function{Replicas: 2, Canary: &Function{Name: "f", Revision: "v3", Memory: 100, Replicas: replicas}}
	}
	const v1, v2, v3 = "a/f v1 ready 100", "a/f v2 ready 100", "a/f v3 ready 100"
	// The function is a/f at revision v2, and needs 100 bytes.
	cases := []struct {
		name    string
		status  Status
		f       Function
		nodes   nodes
		actions string
		says    string // in some reason
		pending int
	}{
		{name: "spreads over the roomiest", f: two, nodes: nodes{node("x", 900), node("y", 200), node("z", 300)}, actions: "run f@x, run f@z"},
		{name: "keeps above the mark", f: one, nodes: nodes{marked(850, node("x", 900)), node("y", 200)}, actions: "run f@y"},
		{name: "spreads and then shares", f: Function{Replicas: 3}, nodes: nodes{node("x", 9000), node("y", 250)}, actions: "run f@x, run f@x, run f@y"},
		{name: "shares by cores", f: Function{Replicas: 5}, nodes: nodes{cored(2, 2, node("x", 9000)), cored(8, 8, node("y", 900))}, actions: "run f@x, run f@y, run f@y, run f@y, run f@y"},
		{name: "shares where cores are free", f: Function{Replicas: 3}, nodes: nodes{cored(2, 1, node("x", 900, v2)), cored(8, 0, node("y", 900, v2))}, actions: "run f@x"},
		{name: "shares while memory lasts", f: Function{Replicas: 3}, nodes: nodes{node("x", 250)}, actions: "run f@x, run f@x", pending: 1, says: "needs 100 B"},
		{name: "spreads to a new node", f: two, nodes: nodes{node("x", 900, v2, v2), node("y", 200)}, actions: "run f@y", says: "has none"},
		{name: "spreading waits for readiness", f: two, nodes: nodes{node("x", 900, v2, v2), node("y", 200, "a/f v2 starting 100")}},
		{name: "spreading ends", f: two, nodes: nodes{node("x", 900, "a/f v2 ready 100 9 9", "a/f v2 ready 100 9 8"), node("y", 200, v2)}, actions: "kill f.v2@x'"},
		{name: "update of a shared node", f: two, nodes: nodes{node("x", 900, v1, v1, v2)}, actions: "kill f.v1@x', run f@x"},
		{name: "drain with as many replicas as nodes", f: two, nodes: nodes{cordoned(node("x", 900, v2)), node("y", 200, v2)}, actions: "run f@y", says: "drained"},
		{name: "canaries join the stable revision", f: tried(3), nodes: nodes{node("x", 900, v2), node("y", 200, v2), node("z", 9000)}, actions: "run f@x, run f@x, run f@y"},
		{name: "a canary replaces nothing", f: tried(1), nodes: nodes{node("x", 900, v2, v3)}, actions: "run f@x", says: "2 wanted, 1 present"},
		{name: "a canary follows the stable revision", f: tried(1), nodes: nodes{node("x", 900, v2), node("y", 50, v2), node("z", 50, v3)}, actions: "run f@x", says: "to compare"},
		{name: "a withdrawn revision goes at once", f: Function{Replicas: 2, Withdrawn: "v3"}, nodes: nodes{node("x", 900, v2, v3)}, actions: "kill f.v3@x, run f@x"},
		{name: "no nodes", f: one, pending: 1, says: "no live node"},
		{name: "no memory", f: one, nodes: nodes{node("x", 60), node("y", 70)}, pending: 1, says: "needs 100 B but the roomiest eligible node has 70 B"},
		{name: "exact fit", f: one, nodes: nodes{node("x", 100)}, pending: 1, says: "to spare"},
		{name: "no Docker", f: Function{Replicas: 1, Docker: true}, nodes: nodes{node("x", 900)}, pending: 1, says: "no node has Docker"},
		{name: "no build", f: Function{Replicas: 1, Archs: []string{"arm"}}, nodes: nodes{node("x", 900)}, pending: 1, says: "no build for any node's architecture"},
		{name: "no label", f: Function{Replicas: 1, Labels: map[string]string{"gpu": ""}}, nodes: nodes{node("x", 900)}, pending: 1, says: `no node has the label "gpu="`},
		{name: "waits for a removed function's memory", f: one, nodes: nodes{node("x", 50, "a/g v1 ready 100")}, actions: "kill g.v1@x", pending: 1, says: "waiting"},
		{name: "surplus goes by use", f: one, nodes: nodes{node("x", 0, "a/f v2 ready 100 9 0"), node("y", 0, "a/f v2 ready 100 1 3"), node("z", 0, "a/f v2 starting 100")}, actions: "kill f.v2@x, kill f.v2@z"},

		{name: "update starts one beside the old", f: two, nodes: nodes{node("x", 200, "a/f v1 ready 100"), node("y", 50, "a/f v1 ready 100"), node("z", 900)}, actions: "run f@x"},
		{name: "update goes elsewhere", f: one, nodes: nodes{node("x", 50, "a/f v1 ready 100"), node("z", 900)}, actions: "run f@z"},
		{name: "update waits for readiness", f: two, nodes: nodes{node("x", 200, "a/f v1 ready 100", "a/f v2 starting 100"), node("y", 200, "a/f v1 ready 100")}},
		{name: "update goes on", f: two, nodes: nodes{node("x", 200, "a/f v1 ready 100", "a/f v2 ready 100"), node("y", 200, "a/f v1 ready 100")}, actions: "kill f.v1@x, run f@y"},
		{name: "broken update halts", f: two, nodes: nodes{node("x", 200, "a/f v1 ready 100", "a/f v2 failed 100"), node("y", 200, "a/f v1 ready 100")}, pending: 2, says: "halted"},
		{name: "halted update spares a restarting old instance", f: one, nodes: nodes{node("x", 200, "a/f v1 starting 100 9", "a/f v2 failed 100 1")}},
		{name: "abandoned revision", f: one, nodes: nodes{node("x", 50, "a/f v0 ready 100"), node("y", 200, "a/f v1 failed 100")}, actions: "kill f.v1@y, run f@y", says: "abandoned"},
		{name: "replaces in place", f: two, nodes: nodes{node("x", 50, "a/f v1 ready 100 0 5"), node("y", 50, "a/f v1 ready 100")}, actions: "kill f.v1@y", pending: 2},
		{name: "spares the last", f: one, nodes: nodes{node("x", 50, "a/f v1 ready 100")}, pending: 1, says: "would leave none serving"},

		{name: "placeholder", f: cold, nodes: nodes{node("x", 200)}, actions: "cold f@x"},
		{name: "scales to zero", f: cold, nodes: nodes{node("x", 200, "a/f v2 ready 100 9"), node("y", 200, "a/f v2 ready 100")}, actions: "kill f.v2@y, sleep f.v2@x"},
		{name: "does not sleep under a call", f: cold, nodes: nodes{node("x", 200, "a/f v2 ready 100 9 1")}},
		{name: "wakes first", f: two, nodes: nodes{node("x", 200, "a/f v2 cold 0"), node("y", 900), node("z", 800)}, actions: "wake f.v2@x, run f@y"},
		{name: "stranded placeholder moves", f: cold, nodes: nodes{node("x", 50, "a/f v2 cold 0"), node("y", 200)}, actions: "cold f@y"},
		{name: "stranded placeholder goes", f: cold, nodes: nodes{node("x", 50, "a/f v2 cold 0"), node("y", 200, "a/f v2 cold 0")}, actions: "kill f.v2@x"},
		{name: "stranded placeholder stays", f: cold, nodes: nodes{node("x", 50, "a/f v2 cold 0")}, pending: 1, says: "needs 100 B"},
		{name: "cold update runs warm", f: cold, nodes: nodes{node("x", 200, "a/f v1 cold 0")}, actions: "run f@x"},
		{name: "cold update proved", f: cold, nodes: nodes{node("x", 200, "a/f v1 cold 0", "a/f v2 ready 100")}, actions: "kill f.v1@x, sleep f.v2@x"},
		{name: "cold update broken", f: cold, nodes: nodes{node("x", 200, "a/f v1 cold 0", "a/f v2 failed 100")}, pending: 1, says: "halted"},

		{name: "stateful update in place", f: stateful, nodes: nodes{node("x", 200, "a/f v1 ready 100"), node("y", 900)}, actions: "migrate f.v1@x to v2@x"},
		{name: "stateful update with no room", f: stateful, nodes: nodes{node("x", 50, "a/f v1 ready 100")}, pending: 1},
		{name: "stateful crash loop is replaced", f: stateful, nodes: nodes{node("x", 200, "a/f v1 failed 100")}, actions: "kill f.v1@x"},
		{name: "stateful waits for the last to stop", f: stateful, nodes: nodes{node("x", 200, "a/f v1 stopping 100")}, pending: 1},
		{name: "stateful never sleeps", f: Function{Cold: true, Stateful: true}, nodes: nodes{node("x", 200, "a/f v2 ready 100")}},
		{name: "healed partition", f: stateful, nodes: nodes{node("x", 200, "a/f v2 ready 100 1 7"), node("y", 200, "a/f v2 ready 100 9")}, actions: "kill f.v2@x", says: "is kept"},
		{name: "left alone while migrating", f: stateful, nodes: nodes{cordoned(node("x", 200, "a/f v1 migrating 100")), node("y", 200, "a/f v2 ready 100")}},

		{name: "drain runs first", f: one, nodes: nodes{cordoned(node("x", 900, "a/f v2 ready 100")), node("y", 200)}, actions: "run f@y", says: "drained"},
		{name: "drain then kills", f: one, nodes: nodes{cordoned(node("x", 900, "a/f v2 ready 100")), node("y", 200, "a/f v2 ready 100")}, actions: "kill f.v2@x"},
		{name: "drain migrates", f: stateful, nodes: nodes{cordoned(node("x", 900, "a/f v2 ready 100")), node("y", 200)}, actions: "migrate f.v2@x to v2@y"},
		{name: "drain with nowhere to go", f: one, nodes: nodes{cordoned(node("x", 900, "a/f v2 ready 100"))}, pending: 1, says: "cordoned"},
		{name: "constraint no longer met", f: Function{Replicas: 1, Docker: true}, nodes: nodes{node("x", 900, "a/f v2 ready 100"), {ID: "y", Free: 200, Docker: true}}, actions: "run f@y", says: "no longer meets"},

		{name: "relief moves the smallest cure", f: one, nodes: nodes{node("x", -90, "a/f v2 ready 100", "b/g v1 ready 300", "b/h v1 ready 50"), node("y", 900)}, actions: "run f@y", says: "short of memory"},
		{name: "relief is another owner's", f: one, nodes: nodes{node("x", -40, "a/f v2 ready 100", "b/h v1 ready 50"), node("y", 900)}},
		{name: "relief is under way", f: one, nodes: nodes{node("x", -40, "a/f v2 ready 100", "b/h v1 ready 50"), node("y", 900, "b/h v1 starting 50")}},
		{name: "relief takes the largest movable", f: stateful, nodes: nodes{node("x", -400, "a/f v2 ready 100", "b/g v1 ready 300", "b/h v1 ready 50"), node("y", 120)}, actions: "migrate f.v2@x to v2@y"},
		{name: "relief keeps its replacement", f: one, nodes: nodes{node("x", -40, "a/f v2 ready 100"), node("y", 10, "a/f v2 starting 100")}},
		{name: "relief ends", f: one, nodes: nodes{node("x", -40, "a/f v2 ready 100 9 9"), node("y", 10, "a/f v2 ready 100")}, actions: "kill f.v2@x"},
		{name: "relief would sink the target", f: one, nodes: nodes{node("x", -40, "a/f v2 ready 300"), marked(100, node("y", 390))}},

		{name: "paused", status: Paused, f: two, nodes: nodes{cordoned(node("x", -9, "a/f v1 paused 100")), node("y", 900)}},
		{name: "pausing", status: Paused, f: two, nodes: nodes{node("x", 900, "a/f v2 ready 100", "b/g v1 ready 1")}, actions: "pause f.v2@x"},
		{name: "resuming", f: one, nodes: nodes{node("x", 900, "a/f v2 paused 100")}, actions: "resume f.v2@x"},
		{name: "exited", status: Exited, f: two, nodes: nodes{node("x", 900, "a/f v2 paused 100", "b/g v1 ready 1")}, actions: "kill f.v2@x"},
	}
	others := []App{{Name: "b", Functions: []Function{{Name: "g", Revision: "v1", Memory: 300}, {Name: "h", Revision: "v1", Memory: 50}}}}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			c.f.Name, c.f.Revision, c.f.Memory = "f", "v2", 100
			got, err := Plan(App{Name: "a", Status: c.status, Functions: []Function{c.f}}, others, c.nodes)
			if err != nil {
				t.Fatal(err)
			}
			pending, reasons := 0, []string{}
			for _, p := range got.Pending {
				pending, reasons = pending+p.Count, append(reasons, p.Reason)
			}
			for _, a := range got.Actions {
				reasons = append(reasons, a.Reason)
			}
			if brief(got.Actions) != c.actions || pending != c.pending || slices.Contains(reasons, "") || !strings.Contains(strings.Join(reasons, "\n"), c.says) {
				t.Errorf("got %q, %d pending, reasons %q\nwant %q, %d pending, a reason with %q", brief(got.Actions), pending, reasons, c.actions, c.pending, c.says)
			}
		})
	}
}

func TestWhatFitsIsPlacedBesideWhatDoesNot(t *testing.T) {
	app := App{Name: "a", Functions: []Function{{Name: "big", Memory: 900, Replicas: 1}, {Name: "small", Memory: 10, Replicas: 1}}}
	got, err := Plan(app, nil, []Node{node("x", 100)})
	if err != nil || brief(got.Actions) != "run small@x" || len(got.Pending) != 1 || got.Pending[0].Function != "big" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadInputIsRefused(t *testing.T) {
	for says, app := range map[string]App{
		"two functions": {Functions: []Function{{Name: "f"}, {Name: "f"}}},
		"-1 bytes":      {Functions: []Function{{Memory: -1}}},
		"-1 replicas":   {Functions: []Function{{Replicas: -1}}},
		"frozen":        {Status: "frozen"},
		"two nodes":     {},
	} {
		if _, err := DryRun(app, nil, []Node{{ID: "x"}, {ID: "x"}}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error with %q", err, says)
		}
	}
}

func TestDryRunPlaysAWholeUpdateOnACopy(t *testing.T) {
	app := App{Name: "a", Functions: []Function{{Name: "f", Revision: "v2", Memory: 100, Replicas: 2}}}
	nodes := []Node{node("x", 200, "a/f v1 ready 100"), node("y", 50, "a/f v1 ready 100")}
	before := fmt.Sprint(nodes)
	got, err := DryRun(app, nil, nodes)
	if want := "run f@x, kill f.v1@x, run f@x, kill f.v1@y, run f@y, kill new-2"; err != nil || brief(got.Actions) != want || len(got.Pending) > 0 {
		t.Errorf("got %q, %v, %v; want %q", brief(got.Actions), got.Pending, err, want)
	}
	if fmt.Sprint(nodes) != before {
		t.Error("the nodes were changed")
	}
}

func TestSettled(t *testing.T) {
	for _, c := range []struct {
		status    Status
		cold      bool
		instances []string
		want      bool
	}{
		{Running, false, nil, false},
		{Running, false, []string{"a/f v2 ready", "a/f v1 stopping", "b/g v1 failed"}, true},
		{Running, false, []string{"a/f v2 ready", "a/f v1 ready"}, false},
		{Running, false, []string{"a/f v2 ready", "a/g v2 ready"}, false},
		{Running, false, []string{"a/f v2 starting"}, false},
		{Running, false, []string{"a/f v2 cold"}, false},
		{Running, true, []string{"a/f v2 cold"}, true},
		{Paused, false, []string{"a/f v2 ready"}, false},
		{Paused, false, []string{"a/f v2 paused"}, true},
		{Exited, false, []string{"a/f v2 ready"}, false},
		{Exited, false, nil, true},
	} {
		app := App{Name: "a", Status: c.status, Functions: []Function{{Name: "f", Revision: "v2", Replicas: 1, Cold: c.cold}}}
		if got := Settled(app, []Node{node("x", 0, c.instances...)}); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func BenchmarkPlan500FunctionsOn300Nodes(b *testing.B) {
	app := App{Name: "a"}
	empty, full := make([]Node, 300), make([]Node, 300)
	for i := range empty {
		empty[i] = node(fmt.Sprint("n", i), 8<<30)
		full[i] = marked(int64(i%2)*9<<30, empty[i])
	}
	for i := range 500 {
		f := Function{Name: fmt.Sprint("f", i), Revision: "v1", Memory: int64(1+i%8) << 25, Replicas: 5}
		app.Functions = append(app.Functions, f)
		for j := range f.Replicas {
			n := &full[(i*5+j)%300]
			n.Instances = append(n.Instances, Instance{ID: fmt.Sprint(i, "-", j), App: "a", Function: f.Name, Revision: "v1", State: StateReady, Memory: f.Memory})
		}
	}
	for name, nodes := range map[string][]Node{"deploy": empty, "half short of memory": full} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if got, err := Plan(app, nil, nodes); err != nil || len(got.Actions) == 0 {
					b.Fatal(len(got.Actions), err)
				}
			}
		})
	}
}

func TestOfTwoStatefulInstancesTheHolderIsKept(t *testing.T) {
	older, holder := node("x", 200, "a/f v2 ready 100 9"), node("y", 200, "a/f v2 ready 100 1")
	older.Instances[0].Epoch, holder.Instances[0].Epoch = 1, 2
	result, err := Plan(App{Name: "a", Functions: []Function{{Name: "f", Revision: "v2", Memory: 100, Replicas: 1, Stateful: true}}}, nil, []Node{older, holder})
	if err != nil || len(result.Actions) != 1 || result.Actions[0].Kind != Kill || result.Actions[0].Node != "x" {
		t.Errorf("got %+v and %v", result, err)
	}
}
