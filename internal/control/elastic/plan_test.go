package elastic

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func plan(t testing.TB, c Cluster, o Options) Decision {
	t.Helper()
	d, err := Plan(c, o)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func inParallel(n int, work func(int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { work(i) })
	}
	wg.Wait()
}

// crowded has a task of 300 MB waiting for a node on which 212 MB are free.
func crowded(wait time.Duration) Cluster {
	return Cluster{
		Nodes:   []Node{{"a", 512, 4}},
		Running: []Task{{"old", "a", 300, 1, wait}},
		Jobs:    []Job{{ID: "sort", Tasks: 1, MB: 300, Cores: 1, Duration: 200 * time.Millisecond, FloorMB: 40, Penalty: Penalty{"step", 2}}},
	}
}

func TestATaskShrinksOnlyWhereItsSchedulerSaysSo(t *testing.T) {
	for _, name := range Schedulers() {
		// The MB granted when the wait is long, and when it is shorter than the penalty.
		want, known := map[string][2]int64{"regular": {}, "srtf": {}, "greedy": {212, 212}, "smartg": {40, 40}}[name]
		if !known {
			want = [2]int64{40, 0}
		}
		for i, wait := range []time.Duration{300 * time.Millisecond, 100 * time.Millisecond} {
			var grants []Grant
			if want[i] > 0 {
				grants = []Grant{{"sort", "a", want[i], 400 * time.Millisecond}}
			}
			if got := plan(t, crowded(wait), Options{Scheduler: name}); !slices.Equal(got.Grants, grants) || got.CutShort {
				t.Errorf("%s, waiting %v: got %+v, want %v", name, wait, got, grants)
			}
		}
	}
}

func TestGranuleSetsTheFloorAndTheSizesTried(t *testing.T) {
	c := crowded(time.Hour)
	c.Jobs[0].FloorMB = 0
	for model, want := range map[string]int64{"step": 32, "sawtooth": 152, "power1": 212} {
		c.Jobs[0].Penalty.Model = model
		if got := plan(t, c, Options{Scheduler: "smartg", GranuleMB: 8}).Grants; len(got) != 1 || got[0].MB != want {
			t.Errorf("%s: got %v, want %d MB", model, got, want)
		}
	}
}

func TestNoTaskShrinksWhileANodeHasRoomForIt(t *testing.T) {
	c := crowded(time.Hour)
	c.Nodes = append(c.Nodes, Node{"b", 2000, 2})
	c.Jobs[0].Tasks = 2
	for _, name := range Schedulers() {
		full := Grant{"sort", "b", 300, 200 * time.Millisecond}
		if got := plan(t, c, Options{Scheduler: name}).Grants; !slices.Equal(got, []Grant{full, full}) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestASpentBudgetLeavesTheFullSizeGrants(t *testing.T) {
	c := crowded(time.Hour)
	c.Jobs = append(c.Jobs, Job{ID: "small", Tasks: 1, MB: 64, Cores: 1, Duration: time.Second})
	for _, name := range Schedulers()[4:] {
		for _, o := range []Options{{Scheduler: name, MaxEvents: 1}, {Scheduler: name, Stop: func() bool { return true }}} {
			if got := plan(t, c, o); !got.CutShort || !slices.Equal(got.Grants, []Grant{{"small", "a", 64, time.Second}}) {
				t.Errorf("%s: %+v", name, got)
			}
		}
	}
}

func TestQueueOrder(t *testing.T) {
	job := func(id string, mb int64, duration, age time.Duration) Job {
		return Job{ID: id, Tasks: 1, MB: mb, Cores: 1, Duration: duration, Age: age}
	}
	c := Cluster{
		Nodes:   []Node{{"a", 500, 2}},
		Running: []Task{{"holder", "a", 200, 1, time.Second}},
		Jobs:    []Job{job("young", 100, time.Minute, 0), job("old", 100, time.Minute, time.Minute), job("holder", 100, time.Second, time.Hour)},
	}
	expect := func(o Options, want string) {
		t.Helper()
		var got string
		for _, g := range plan(t, c, o).Grants {
			got += g.Job
		}
		if got != want {
			t.Errorf("granted %q, want %q", got, want)
		}
	}
	expect(Options{}, "old")
	expect(Options{Scheduler: "srtf"}, "holder")
	c.Jobs[0].Rank = -1
	expect(Options{}, "young")
	c.Jobs[0].MB = 400
	expect(Options{}, "old")
	expect(Options{Reserve: true}, "")
	c.Nodes = append(c.Nodes, Node{"b", 500, 0})
	c.Jobs[0].Nodes = []string{"b"}
	expect(Options{Reserve: true}, "old")
}

func TestAJobThatFitsNowhereIsNamedAndHoldsUpNoOther(t *testing.T) {
	c := crowded(time.Hour)
	c.Jobs = append(c.Jobs, Job{ID: "huge", Tasks: 1, MB: 9000, Age: time.Hour})
	for _, name := range Schedulers()[2:] {
		if got := plan(t, c, Options{Scheduler: name, Reserve: true}); len(got.Grants) != 1 || !slices.Equal(got.Unplaceable, []string{"huge"}) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestNonsenseIsAnError(t *testing.T) {
	for want, spoil := range map[string]func(*Cluster, *Options){
		`did you mean "smartg"`:      func(_ *Cluster, o *Options) { o.Scheduler = "smart" },
		"granule of -1":              func(_ *Cluster, o *Options) { o.GranuleMB = -1 },
		`node "a" is listed twice`:   func(c *Cluster, _ *Options) { c.Nodes = append(c.Nodes, c.Nodes...) },
		`job "sort" is listed twice`: func(c *Cluster, _ *Options) { c.Jobs = append(c.Jobs, c.Jobs...) },
		`job "old": -1 MB`:           func(c *Cluster, _ *Options) { c.Running[0].MB = -1 },
		`job "sort": it needs`:       func(c *Cluster, _ *Options) { c.Jobs[0].MB = 0 },
		"needs an initial bump":      func(c *Cluster, _ *Options) { c.Jobs[0].Penalty.Bump = 0 },
		`did you mean "step"`:        func(c *Cluster, _ *Options) { c.Jobs[0].Penalty.Model = "stepp" },
	} {
		c, o := crowded(time.Second), Options{}
		spoil(&c, &o)
		if _, err := Plan(c, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// workload is jobs, with their arrival times in Age, for unequal nodes that are short of memory.
func workload(seed uint64, penalty Penalty, floorPercent int64) Cluster {
	random := rand.New(rand.NewPCG(seed, 0))
	c := Cluster{Nodes: []Node{{"a", 512, 4}, {"b", 700, 6}, {"c", 1024, 8}}}
	for i := range 8 {
		mb := 260 + random.Int64N(240)
		c.Jobs = append(c.Jobs, Job{
			ID: fmt.Sprint(i), Tasks: 1 + random.IntN(8), MB: mb, Cores: 1, FloorMB: mb * floorPercent / 100, Penalty: penalty,
			Duration: time.Duration(200+random.IntN(1000)) * time.Millisecond, Age: time.Duration(i*300) * time.Millisecond,
		})
	}
	return c
}

// drive does as a node would, planning at every arrival and end. It checks every
// grant, and returns the sum of the job times.
func drive(t *testing.T, w Cluster, o Options) (total time.Duration) {
	t.Helper()
	c, now, ended := Cluster{Nodes: w.Nodes}, time.Duration(0), map[string]time.Duration{}
	for coming := w.Jobs; ; {
		for ; len(coming) > 0 && coming[0].Age <= now; coming = coming[1:] {
			c.Jobs = append(c.Jobs, coming[0])
		}
		for i := range c.Jobs {
			c.Jobs[i].Age = now - w.Jobs[i].Age
		}
		for _, g := range plan(t, c, o).Grants {
			j := &c.Jobs[slices.IndexFunc(c.Jobs, func(j Job) bool { return j.ID == g.Job })]
			if j.Tasks--; j.Tasks < 0 || g.MB < j.FloorMB || g.MB > j.MB {
				t.Fatalf("%s granted %+v to %+v", o.Scheduler, g, j)
			}
			c.Running, ended[g.Job] = append(c.Running, Task{g.Job, g.Node, g.MB, j.Cores, g.Duration}), max(ended[g.Job], now+g.Duration)
		}
		for _, n := range c.Nodes {
			for _, task := range c.Running {
				if task.Node == n.ID {
					n.MB, n.Cores = n.MB-task.MB, n.Cores-task.Cores
				}
			}
			if n.MB < 0 || n.Cores < 0 {
				t.Fatalf("%s overdrew %+v", o.Scheduler, n)
			}
		}
		var waits []time.Duration
		for _, task := range c.Running {
			waits = append(waits, task.Remaining)
		}
		if len(coming) > 0 {
			waits = append(waits, coming[0].Age-now)
		}
		if len(waits) == 0 {
			break
		}
		step := slices.Min(waits)
		for i := range c.Running {
			c.Running[i].Remaining -= step
		}
		now, c.Running = now+step, slices.DeleteFunc(c.Running, func(task Task) bool { return task.Remaining == 0 })
	}
	for i, j := range c.Jobs {
		if total += ended[j.ID] - w.Jobs[i].Age; j.Tasks > 0 {
			t.Fatalf("%s left job %s waiting on an idle cluster", o.Scheduler, j.ID)
		}
	}
	return total
}

func TestLookAheadsGainWhereElasticityPaysAndLoseLittleWhereItHurts(t *testing.T) {
	ratios := func(bump float64, floorPercent int64) map[string]float64 {
		totals := map[string]float64{}
		for _, name := range Schedulers() {
			for seed := range uint64(4) {
				totals[name] += drive(t, workload(seed, Penalty{"step", bump}, floorPercent), Options{Scheduler: name, Reserve: seed%2 == 0}).Seconds()
			}
		}
		regular := totals["regular"]
		for name := range totals {
			totals[name] /= regular
		}
		t.Logf("bump %v: %.2v", bump, totals)
		return totals
	}
	mild, steep := ratios(1.3, 15), ratios(8, 40)
	if steep["smartg"] < 1.2 {
		t.Errorf("blind elasticity should hurt here, but took %.2f of the regular time", steep["smartg"])
	}
	for _, name := range Schedulers()[4:] {
		if mild[name] > 0.7 || steep[name] > 1.05 {
			t.Errorf("%s took %.2f of the regular time with a mild penalty, and %.2f with a steep one", name, mild[name], steep[name])
		}
	}
}

func TestParallelRivalsDecideTheSameAndLeaveTheSnapshotAlone(t *testing.T) {
	for _, name := range []string{"race", "race-job", "race-nodeg"} {
		c, calls := workload(1, Penalty{"sawtooth", 1.5}, 10), 0
		parallel := plan(t, c, Options{Scheduler: name, Run: func(n int, work func(int)) { calls++; inParallel(n, work) }})
		if serial := plan(t, c, Options{Scheduler: name}); calls == 0 || !reflect.DeepEqual(parallel, serial) {
			t.Errorf("%s: %d parallel races gave %v, but serial ones %v", name, calls, parallel, serial)
		}
		if !reflect.DeepEqual(c, workload(1, Penalty{"sawtooth", 1.5}, 10)) {
			t.Errorf("%s changed the snapshot", name)
		}
	}
}

// BenchmarkPlan plans 50 jobs of 40 tasks on 20 empty nodes.
func BenchmarkPlan(b *testing.B) {
	var c Cluster
	for i := range 20 {
		c.Nodes = append(c.Nodes, Node{fmt.Sprint(i), 2048 + 100*int64(i), 8})
	}
	for i := range 50 {
		c.Jobs = append(c.Jobs, Job{ID: fmt.Sprint(i), Tasks: 40, MB: 700 + 10*int64(i), Cores: 1, Duration: time.Duration(500+7*i) * time.Millisecond, Penalty: Penalty{"step", 1.5}})
	}
	for _, name := range []string{"smartg", "peek", "race"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				plan(b, c, Options{Scheduler: name})
			}
		})
	}
}
