package placement

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// TestMain fixes rapid's defaults; the command line still overrides them.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// cluster simulates nodes whose instances take a while to start and stop, and
// whose ledgers have the last word.
type cluster struct {
	t       *rapid.T
	nodes   []Node
	ledgers map[string]*Ledger
	apps    []App
	broken  map[string]bool // by revision
	serial  int
}

func (c *cluster) draw(lo, hi int) int { return rapid.IntRange(lo, hi).Draw(c.t, "n") }

func newCluster(t *rapid.T, apps, minMemory, maxMemory int) *cluster {
	c := &cluster{t: t, ledgers: map[string]*Ledger{}, broken: map[string]bool{}}
	for i := range c.draw(1, 6) {
		id := fmt.Sprint("n", i)
		c.nodes = append(c.nodes, Node{ID: id, Cores: float64(c.draw(1, 4)), IdleCores: float64(c.draw(0, 1)), Docker: c.draw(0, 2) < 2, LowWater: int64(c.draw(0, 2)) * 40})
		c.ledgers[id] = NewLedger(int64(c.draw(minMemory, maxMemory)))
	}
	for i := range apps {
		app := App{Name: fmt.Sprint("app", i)}
		for j := range c.draw(1, 3) {
			f := Function{Name: fmt.Sprint("f", i, j), Stateful: c.draw(0, 3) == 3}
			c.revise(&f)
			c.scale(&f)
			app.Functions = append(app.Functions, f)
		}
		c.apps = append(c.apps, app)
	}
	return c
}

func (c *cluster) revise(f *Function) {
	c.serial++
	f.Revision, f.Memory, f.Docker = fmt.Sprint("r", c.serial), int64(c.draw(1, 8))*25, c.draw(0, 4) == 4
}

func (c *cluster) scale(f *Function) {
	f.Replicas = c.draw(0, 6)
	f.Cold = f.Replicas == 0
	if f.Stateful {
		f.Replicas = 1
	}
}

func (c *cluster) view() []Node {
	nodes := slices.Clone(c.nodes)
	for i := range nodes {
		n := &nodes[i]
		n.Free, n.Instances = c.ledgers[n.ID].Free(), slices.Clone(n.Instances)
		for j := range n.Instances {
			n.Instances[j].Memory = c.ledgers[n.ID].Charged(n.Instances[j].ID)
		}
	}
	return nodes
}

// plan also checks that the order of the input does not matter.
func (c *cluster) plan(app App) Result {
	got, err := Plan(app, c.apps, c.view())
	if err != nil {
		c.t.Fatal(err)
	}
	nodes := c.view()
	slices.Reverse(nodes)
	for _, n := range nodes {
		slices.Reverse(n.Instances)
	}
	app.Functions = slices.Clone(app.Functions)
	slices.Reverse(app.Functions)
	if again, _ := Plan(app, c.apps, nodes); !reflect.DeepEqual(got, again) {
		c.t.Fatalf("order matters:\n%+v\n%+v", got, again)
	}
	return got
}

func (c *cluster) node(id string) *Node {
	return &c.nodes[slices.IndexFunc(c.nodes, func(n Node) bool { return n.ID == id })]
}

// apply reports false if the node refused.
func (c *cluster) apply(app App, a Action) bool {
	c.t.Logf("%+v", a)
	n, ledger := c.node(a.Node), c.ledgers[a.Node]
	f := app.Functions[slices.IndexFunc(app.Functions, func(f Function) bool { return f.Name == a.Function })]
	if f = *f.at(a.Revision); a.Kind == Run {
		c.serial++
		in := Instance{ID: fmt.Sprint("i", c.serial), App: app.Name, Function: f.Name, Revision: a.Revision, State: StateCold}
		if n.Cordoned || f.Docker && !n.Docker {
			c.t.Fatalf("%+v on an ineligible node", a)
		}
		if !a.Cold {
			if ledger.Reserve(in.ID, f.Memory) != nil {
				return false
			}
			in.State = StateStarting
		}
		n.Instances = append(n.Instances, in)
		return true
	}
	i := slices.IndexFunc(n.Instances, func(in Instance) bool { return in.ID == a.Instance })
	switch in := &n.Instances[i]; a.Kind {
	case Kill:
		in.State = StateStopping
	case Sleep:
		in.State = StateCold
		ledger.Release(in.ID)
	case Wake:
		if ledger.Reserve(in.ID, f.Memory) != nil {
			return false
		}
		in.State = StateStarting
	case Migrate:
		c.serial++
		moved := *in
		moved.ID, moved.Revision = fmt.Sprint("i", c.serial), a.Revision
		if c.ledgers[a.To].Reserve(moved.ID, f.Memory) != nil {
			return false
		}
		ledger.Release(in.ID)
		n.Instances = slices.Delete(n.Instances, i, i+1)
		c.node(a.To).Instances = append(c.node(a.To).Instances, moved)
	default:
		c.t.Fatalf("unexpected %+v", a)
	}
	return true
}

// tick lets starts and stops finish, all or some, and reports whether any was
// under way.
func (c *cluster) tick(all bool) (active bool) {
	for i := range c.nodes {
		n := &c.nodes[i]
		var kept []Instance
		for _, in := range n.Instances {
			in.Age++
			changing := in.State == StateStarting || in.State == StateStopping
			active = active || changing
			switch {
			case !changing || !all && c.draw(0, 1) == 1:
			case in.State == StateStopping:
				c.ledgers[n.ID].Release(in.ID)
				continue
			case c.broken[in.Revision]:
				in.State = StateFailed
			default:
				in.State = StateReady
			}
			kept = append(kept, in)
		}
		n.Instances = kept
	}
	return active
}

// serving counts the instances that would answer a call.
func (c *cluster) serving(f Function) (count int) {
	for _, n := range c.nodes {
		count += len(filter(n.Instances, func(in Instance) bool {
			return in.Function == f.Name && (in.State == StateReady || in.State == StateCold && f.Cold)
		}))
	}
	return count
}

// round lets each owner act on a fresh view, and checks what must always hold.
func (c *cluster) round() (acted bool) {
	for _, app := range c.apps {
		for _, a := range c.plan(app).Actions {
			acted = true
			if !c.apply(app, a) {
				c.t.Fatalf("%+v was refused although the view was fresh", a)
			}
		}
		for _, f := range app.Functions {
			total := 0
			for _, n := range c.nodes {
				here := filter(n.Instances, func(in Instance) bool { return in.Function == f.Name })
				total += len(here)
			}
			if f.Stateful && total > 1 {
				c.t.Fatalf("%d instances of stateful %s", total, f.Name)
			}
		}
	}
	return acted
}

func (c *cluster) converge(check func()) {
	for range 100 {
		acted := c.round()
		check()
		if !c.tick(true) && !acted {
			return
		}
	}
	c.t.Fatalf("no end to the rounds: %+v", c.view())
}

func (c *cluster) disturb() {
	app := c.apps[c.draw(0, len(c.apps)-1)]
	f := &app.Functions[c.draw(0, len(app.Functions)-1)]
	i := c.draw(0, len(c.nodes)-1)
	switch n := &c.nodes[i]; c.draw(0, 8) {
	case 7:
		f.Canary = &Function{Name: f.Name, Replicas: c.draw(1, 4)}
		c.revise(f.Canary)
	case 8:
		if canary := f.Canary; canary != nil && c.draw(0, 1) == 1 {
			f.Revision, f.Memory, f.Docker = canary.Revision, canary.Memory, canary.Docker
		} else if canary != nil {
			f.Withdrawn = canary.Revision
		}
		f.Canary = nil
	case 0:
		c.revise(f)
		c.broken[f.Revision] = c.draw(0, 2) == 2
	case 1:
		c.scale(f)
	case 2:
		n.Cordoned = !n.Cordoned
	case 3:
		n.Docker = !n.Docker
	case 4:
		n.LowWater = int64(c.draw(0, 500))
	case 5:
		if len(n.Instances) > 0 {
			c.ledgers[n.ID].Measure(n.Instances[c.draw(0, len(n.Instances)-1)].ID, int64(c.draw(0, 600)))
		}
	case 6:
		if len(c.nodes) > 1 {
			c.nodes = slices.Delete(c.nodes, i, i+1)
		}
	}
}

func TestRoundsConvergeAndExplainWhatIsLeft(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t, 3, 100, 1500)
		for range c.draw(0, 15) {
			c.round()
			c.tick(false)
			c.disturb()
		}
		for _, app := range c.apps {
			if _, err := DryRun(app, c.apps, c.view()); err != nil {
				t.Fatal(err)
			}
		}
		c.converge(func() {})
		for _, app := range c.apps {
			got := c.plan(app)
			if len(got.Actions) > 0 || slices.ContainsFunc(got.Pending, func(p Pending) bool { return p.Transient }) {
				t.Fatalf("not at rest: %+v", got)
			}
			broken := slices.ContainsFunc(app.Functions, func(f Function) bool { return c.broken[f.Revision] })
			if !broken && len(got.Pending) == 0 && !Settled(app, c.view()) {
				t.Fatalf("%+v is neither settled nor pending: %+v", app, c.view())
			}
		}
	})
}

func TestUpdatesKeepFunctionsAvailable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		roomy := rapid.Bool().Draw(t, "roomy")
		memory := 500
		if roomy {
			memory = 20000
		}
		c := newCluster(t, 1, memory/2, memory)
		c.converge(func() {})
		functions := c.apps[0].Functions
		floor := make([]int, len(functions))
		for i, f := range functions {
			// Without room beside the old, an update may give up all but one.
			if floor[i] = c.serving(f); !roomy {
				floor[i] = min(floor[i], 1)
			}
		}
		check := func() {
			for i, f := range functions {
				if got := c.serving(f); got < floor[i] {
					t.Fatalf("%s is served by %d instances, want %d: %+v", f.Name, got, floor[i], c.view())
				}
			}
		}
		for range c.draw(1, 4) {
			for i := range functions {
				f := &functions[i]
				docker := f.Docker
				c.revise(f)
				f.Docker, c.broken[f.Revision] = docker, c.draw(0, 2) == 2
			}
			for range c.draw(0, 6) {
				c.round()
				check()
				c.tick(false)
			}
		}
		c.converge(check)
	})
}

func TestSimultaneousDeploysNeverOverbook(t *testing.T) {
	type order struct {
		app    App
		action Action
	}
	refusals := 0
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t, 4, 100, 600)
		limit, declared := map[string]int64{}, map[string]int64{}
		for id, l := range c.ledgers {
			limit[id] = l.Free()
		}
		for range 100 {
			var orders []order
			for _, app := range c.apps {
				for _, f := range app.Functions {
					declared[f.Name] = f.Memory
				}
				for _, a := range c.plan(app).Actions {
					orders = append(orders, order{app, a})
				}
			}
			for _, o := range rapid.Permutation(orders).Draw(t, "arrival") {
				if !c.apply(o.app, o.action) {
					refusals++
				}
				for _, n := range c.nodes {
					var used int64
					for _, in := range n.Instances {
						if in.State != StateCold && in.State != StateStopping {
							used += declared[in.Function]
						}
					}
					if used >= limit[n.ID] {
						t.Fatalf("%s holds %d of %d", n.ID, used, limit[n.ID])
					}
				}
			}
			if !c.tick(true) && len(orders) == 0 {
				return
			}
		}
		t.Fatalf("no end to the rounds: %+v", c.view())
	})
	if refusals == 0 {
		t.Error("no view was ever stale enough for a refusal")
	}
}
