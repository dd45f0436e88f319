package apps

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/control/release"
)

// comparison is one function's part in a trial: it says which instances the trial
// needs, and puts their calls to the judge.
type comparison struct {
	name  string
	role  role
	trial *release.Trial
	// seen has the totals of each instance as of looked.
	seen   map[string]totals
	looked time.Time
	// passed stays set. worse and crash say what has been found against the new revision.
	passed       bool
	worse, crash string
	stderr       []string

	// canary is the goal for the new revision beside the old, which has at most limit replicas.
	canary *placement.Function
	limit  int
	// covered is how many of the old revision's instances can have a new one on their node.
	old, covered int
	// blocked is since when the new revision has had no place, if it has none.
	blocked time.Time
}

type totals struct {
	release.Counts
	failures int32
}

func newComparison(s snapshot, name string) *comparison {
	c := &comparison{name: name, role: s.a.roleOf(name), trial: new(release.Trial), looked: s.a.learned, limit: math.MaxInt}
	if c.role == inTurn {
		c.trial = release.After(s.a.Trial.Before[name])
	}
	c.trial.HasSLA = s.a.next.spec(name).SLA > 0
	return c
}

// running lists a revision's instances, but for those that are stopping.
func (v *view) running(app, function, hash string) []placed {
	return slices.DeleteFunc(slices.Clone(v.of(app, function)), func(p placed) bool { return p.GetRevision() != hash || p.is(placement.StateStopping) })
}

// counts takes a call that its client gave up on for a late one.
func (p placed) counts() release.Counts {
	return release.Counts{
		Calls: int64(p.GetCalls() + p.GetAbandonedCalls()), Failed: int64(p.GetFailedCalls()),
		Late: int64(p.GetLateCalls() + p.GetAbandonedCalls()), RunTime: time.Duration(p.GetRunNs()),
	}
}

// instances lists those of the new revision.
func (c *comparison) instances(s snapshot) []placed {
	return s.v.running(s.a.name, c.name, s.a.next.hashes[c.name])
}

// place updates what the trial asks of placement, and says why the new revision cannot
// run, once that is plain. goal and stuck are for the app as its trial has it.
func (c *comparison) place(s snapshot, goal placement.App, stuck []placement.Pending, state *trialState) (obstacle string) {
	if at := slices.IndexFunc(stuck, func(p placement.Pending) bool { return p.Function == c.name }); at >= 0 {
		return c.block(s, stuck[at].Reason)
	}
	f := goal.Functions[slices.IndexFunc(goal.Functions, func(f placement.Function) bool { return f.Name == c.name })]
	if c.role == unchanged {
		if !constrainedAnew(*s.a.spec(c.name), *s.a.next.spec(c.name)) {
			return ""
		}
		f.Memory = 0 // It may stay where it is.
		return c.block(s, unplaceable(f, s.cluster...))
	}
	if failed := s.t.setbacks[c.name]; failed != nil && !failed.transient && failed.version == s.a.stamp.Time && failed.action.Revision == f.Revision {
		if _, output, has := strings.Cut(failed.reason, stderrMark); has {
			c.stderr = strings.Split(output, "\n")
		}
		return withoutOutput(failed.reason)
	}
	present := len(c.instances(s)) > 0
	if c.role == beside {
		if !present && c.mustWait(s, state) {
			return ""
		}
		c.planCanary(s, f)
		if s.a.Trial.Canary > 0 && c.old > 0 && c.covered == 0 {
			c.canary = nil
			return c.block(s, cmp.Or(unplaceable(f, s.cluster...), "no node that runs it can take a second instance, so its calls cannot be split"))
		}
	}
	if present {
		return c.block(s, "")
	}
	if s.t.pending[c.name] != "" && c.role == beside && s.a.Trial.Canary == 0 {
		c.makeRoom(s, f)
	}
	return c.block(s, s.t.pending[c.name])
}

// block returns the reason once there has been one for newsWait.
func (c *comparison) block(s snapshot, reason string) string {
	if reason == "" {
		c.blocked = time.Time{}
		return ""
	}
	if c.blocked = cmp.Or(c.blocked, s.v.began); s.v.began.Sub(c.blocked) < newsWait {
		return ""
	}
	return "it cannot be placed: " + reason
}

// unplaceable says why none of the nodes could take one more instance, if none could.
func unplaceable(f placement.Function, nodes ...placement.Node) string {
	nodes = slices.Clone(nodes)
	for i := range nodes {
		nodes[i].Instances = nil
	}
	f.Replicas, f.Cold = 1, false
	if result, _ := placement.Plan(placement.App{Functions: []placement.Function{f}}, nil, nodes); len(result.Pending) > 0 {
		return result.Pending[0].Reason
	}
	return "" // An error is logged by the round that meets it too.
}

// mustWait reports whether a new instance would get more than its share if it came now:
// because a node has not heard of the trial, or the old revision is not up yet.
func (c *comparison) mustWait(s snapshot, state *trialState) bool {
	old := s.v.running(s.a.name, c.name, s.a.hashes[c.name])
	return s.v.spreading(s.a) || !slices.ContainsFunc(old, func(p placed) bool { return p.is(placement.StateReady) }) &&
		slices.ContainsFunc(old, func(p placed) bool {
			return p.is(placement.StateStarting) && p.GetFailures() == 0 || p.is(placement.StateCold) && s.v.began.Sub(state.opened) < newsWait
		})
}

// planCanary asks for one new instance and, once that is up, for one on each node of the
// old revision that has room. Each node then splits its own calls, so like is compared
// with like, and the share holds whatever routing does.
func (c *comparison) planCanary(s snapshot, f placement.Function) {
	old, instances := map[string]int{}, c.instances(s)
	c.old, c.covered = 0, 0
	for _, p := range s.v.running(s.a.name, c.name, s.a.hashes[c.name]) {
		old[p.node.ID]++
		c.old++
	}
	wanted := 0
	for _, n := range s.cluster {
		has := slices.ContainsFunc(instances, func(p placed) bool { return p.node.ID == n.ID })
		if n.Free -= n.LowWater; old[n.ID] > 0 && !n.Cordoned && (has || unplaceable(f, n) == "") {
			c.covered += old[n.ID]
			wanted += max(1, int(math.Ceil(s.a.Trial.Canary/100*float64(old[n.ID]))))
		}
	}
	if !slices.ContainsFunc(instances, func(p placed) bool { return p.is(placement.StateReady) }) {
		wanted = min(wanted, len(instances))
	}
	f.Replicas, f.Cold = max(1, wanted), false
	c.canary = &f
}

// makeRoom gives up one old instance, if the new revision then fits and the function
// can do without.
func (c *comparison) makeRoom(s snapshot, f placement.Function) {
	old := s.v.running(s.a.name, c.name, s.a.hashes[c.name])
	idle := s.a.spec(c.name).Replicas.Min == 0 && len(old) == 1 && len(old[0].GetRunningNs()) == 0
	if c.limit < math.MaxInt || len(old) < 2 && !idle {
		return
	}
	for _, n := range s.cluster {
		if at := slices.IndexFunc(old, func(p placed) bool { return p.node.ID == n.ID }); at >= 0 {
			n.Free, n.GPUs = n.Free+old[at].GetChargedBytes(), slices.Clone(n.GPUs)
			for i := range n.GPUs {
				if n.GPUs[i].ID == old[at].GetGpu() {
					n.GPUs[i].Free += old[at].GetGpuBytes()
				}
			}
			if unplaceable(f, n) == "" {
				c.limit, c.blocked = len(old)-1, time.Time{}
			}
		}
	}
}

// amend keeps the old revision awake, to be compared with, and adds the new one.
func (c *comparison) amend(f *placement.Function) {
	if c.role == beside {
		f.Replicas = min(max(f.Replicas, 1), c.limit)
		f.Cold, f.Canary = f.Replicas == 0, c.canary
	}
}

// share is the part of its calls that a node is to give the new revision.
func (c *comparison) share(percent, earned float64) float64 {
	switch {
	case c.covered == 0:
		return cmp.Or(percent/100, earned)
	case percent > 0:
		return min(1, percent/100*float64(c.old)/float64(c.covered)) // It makes up for nodes without room.
	}
	// More than an old instance gets would make a sound one late.
	return max(release.FirstShare, min(earned, float64(c.canary.Replicas)/float64(c.canary.Replicas+c.covered)))
}

// judge puts what has happened since the last look to the trial.
func (c *comparison) judge(s snapshot) release.Decision {
	if c.role == unchanged {
		c.passed = true
		return release.Decision{Steady: true}
	}
	before := c.seen
	c.seen = map[string]totals{}
	side := func(instances []placed) (side release.Side, crashed placed) {
		for _, p := range instances {
			now := totals{p.counts(), p.GetFailures()}
			was, known := before[p.GetId()]
			if !known && time.Duration(p.GetAgeNs()) > time.Since(c.looked) {
				if was = now; p.is(placement.StateFailed) {
					was.failures--
				}
			}
			c.seen[p.GetId()] = now
			side.Ended, side.Crashes = side.Ended.Plus(now.Minus(was.Counts)), side.Crashes+int(now.failures-was.failures)
			if now.failures > was.failures {
				crashed = p
			}
			// One that is out of rotation as silent has been up, and its calls will tell.
			if p.is(placement.StateReady) || p.GetHung() != "" || p.is(placement.StateCold) && c.role == added {
				side.Ready++
			} else if p.is(placement.StateStarting) {
				side.Starting++
			}
			for _, age := range p.GetRunningNs() {
				side.Running = append(side.Running, time.Duration(age))
			}
		}
		return side, crashed
	}
	var old release.Side
	if c.role == beside {
		old, _ = side(s.v.running(s.a.name, c.name, s.a.hashes[c.name]))
	}
	next, crashed := side(c.instances(s))
	if next.Crashes > 0 {
		c.crash, c.stderr = fmt.Sprintf("its instance on %s failed: %s", crashed.node.Name, withoutOutput(crashed.GetFailure())), crashed.GetStderr()
	}
	d := c.trial.Observe(s.v.began, old, next)
	c.looked, c.passed = s.v.began, c.passed || d.Verdict == release.Good
	if c.worse = d.Reason; d.Verdict == release.Crashed {
		c.worse = c.crash
	}
	return d
}

// maxNamed bounds the instances that a decision names.
const maxNamed = 16

func (c *comparison) takenBack(s snapshot, reason string) *adminapi.TakenBack {
	s.t.crashOutput = crashOutput{s.a.Trial.Began, c.stderr}
	ids := map[string]bool{}
	for _, p := range c.instances(s) {
		ids[p.GetId()] = true
	}
	return &adminapi.TakenBack{
		Revision: s.a.Trial.Number, Deployed: s.a.Trial.Deployed, Began: s.a.Trial.Began, Function: c.name, Reason: fmt.Sprintf("%.1000s", reason),
		Instances: slices.Sorted(maps.Keys(ids))[:min(len(ids), maxNamed)],
	}
}
