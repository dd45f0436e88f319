package callsim

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/internal/sim/workload"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/learner/plugin"
	"github.com/dunlin-faas/dunlin/scheduler"
)

type object = map[string]any

func standard(name string, length time.Duration) *workload.Workload {
	s := must.Get(workload.LoadScenario(filepath.Join("..", "..", "..", "test", "scenarios", name+".json")))
	if err := s.Compress(length); err != nil {
		panic(err)
	}
	return s.Workload()
}

// invent builds a scenario from its task types, nodes and events.
func invent(t *testing.T, seconds int, types, nodes []object, events ...object) *workload.Workload {
	t.Helper()
	path := filepath.Join(t.TempDir(), "scenario.json")
	text := must.Get(json.Marshal(object{
		"name": "invented", "duration_s": seconds, "rtt_ms": 2, "task_types": types, "nodes": nodes, "events": append([]object{}, events...),
	}))
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return must.Get(workload.LoadScenario(path)).Workload()
}

func taskType(name string, share, serviceMS, deadlineMS float64) object {
	return object{"name": name, "share": share, "service_ms": serviceMS, "cv": 0.1, "deadline_ms": deadlineMS}
}

func nodes(count, slots int, rate float64) (list []object) {
	for range count {
		list = append(list, object{"slots": slots, "speed": 1, "rates": []float64{rate}})
	}
	return list
}

func play(t *testing.T, w *workload.Workload, setting string) Result {
	t.Helper()
	return must.Get(Run(t.Context(), Config{Workload: w, Setting: must.Get(ParseSetting(setting)), Seed: 1}))
}

func TestEverySettingAccountsForEveryCallAndRepeatsExactly(t *testing.T) {
	w := invent(t, 20, []object{taskType("a", 0.5, 50, 120), taskType("b", 0.5, 20, 0)}, nodes(20, 1, 24),
		object{"at_s": 4, "node": 1, "kill": true}, object{"at_s": 8, "node": 1, "add": true},
		object{"at_s": 5, "node": 2, "kill": true}, object{"at_s": 9, "node": 3, "add": true})
	var offered int64
	for arrivals := w.Arrivals(1); ; offered++ {
		if _, more := arrivals.Next(); !more {
			break
		}
	}
	for _, name := range Names() {
		first, second := play(t, w, name), play(t, w, name)
		if first.Offered != offered || first.OnTime < 0.3 || first.Failed > 0.01 {
			t.Errorf("%s: %d of %d calls were counted: %+v", name, first.Offered, offered, first.Figures)
		}
		if first.OnTime != second.OnTime || !reflect.DeepEqual(first.Cost, second.Cost) {
			t.Errorf("%s: two runs differ: %+v and %+v", name, first.Cost, second.Cost)
		}
	}
}

// One node without a queue is an Erlang loss system, whatever its run times.
func TestOneNodeLosesWhatErlangSays(t *testing.T) {
	got := play(t, invent(t, 2000, []object{taskType("a", 1, 100, 0)}, nodes(1, 4, 30)), "local:queue=0").Rejected
	if want := 0.2061; float64(got) < want-0.006 || float64(got) > want+0.006 {
		t.Errorf("%.4f of calls were rejected, want %.4f", got, want)
	}
}

func TestAForwardTakesOneRoundTrip(t *testing.T) {
	w := invent(t, 50, []object{{"name": "a", "share": 1, "service_ms": 10, "cv": 0}}, nodes(2, 8, 5))
	if here, there := play(t, w, "local").P50, play(t, w, "forward").P50; there-here < 1.9 || there-here > 2.1 {
		t.Errorf("the median is %g ms locally and %g ms forwarded, want 2 ms more", here, there)
	}
}

func TestALightlyLoadedClusterRejectsNothing(t *testing.T) {
	types := []object{taskType("easy", 0.4, 50, 200), taskType("hopeless", 0.3, 50, 10), taskType("open", 0.3, 50, 0)}
	w := invent(t, 200, types, append(nodes(1, 2, 20), nodes(5, 2, 4)...))
	for _, policy := range []string{"learn", "power-of-n:probes=5"} {
		if got := play(t, w, policy); got.Rejected != 0 {
			t.Errorf("%s rejected %g of calls", policy, got.Rejected)
		}
	}
	types[1]["late"] = "reject"
	if got := play(t, invent(t, 200, types, nodes(6, 2, 5)), "learn").Types; got[1].Rejected < 0.9 || got[0].Rejected != 0 {
		t.Errorf("with late: reject, %g of hopeless calls and %g of easy ones were rejected", got[1].Rejected, got[0].Rejected)
	}
}

func TestOverloadStarvesNoTypeAndFavoursWeight(t *testing.T) {
	types := []object{taskType("short", 0.9, 20, 40), taskType("long", 0.1, 200, 300)}
	plain := play(t, invent(t, 40, types, nodes(6, 2, 150)), "learn").Types
	if plain[1].OnTime < 0.03 || plain[0].OnTime < plain[1].OnTime {
		t.Errorf("%g of short calls and %g of long ones were on time", plain[0].OnTime, plain[1].OnTime)
	}
	types[1]["weight"] = 50
	if weighted := play(t, invent(t, 40, types, nodes(6, 2, 150)), "learn").Types; weighted[1].OnTime < 0.5 {
		t.Errorf("with a weight of 50, %g of long calls were on time", weighted[1].OnTime)
	}
}

// Field case B2. Calls without a deadline are the hard case: a queue takes them all.
func TestBusyNodesDoNotPileOntoANewcomer(t *testing.T) {
	for _, deadline := range []float64{0, 400} {
		cluster := append(nodes(20, 4, 38), nodes(1, 4, 0)...)
		w := invent(t, 30, []object{taskType("a", 1, 100, deadline)}, cluster, object{"at_s": 15, "node": 20, "add": true})
		most, held := 0, 0
		cfg := Config{Workload: w, Setting: must.Get(ParseSetting("learn")), Seed: 1}
		world := newWorld(t.Context(), cfg)
		world.afterEvent = func() {
			if newcomer := world.nodes[20]; newcomer.alive {
				held = max(held, len(newcomer.held))
				for _, n := range world.nodes[:20] {
					most = max(most, len(n.held))
				}
			}
		}
		world.play()
		if held < 4 || held > most {
			t.Errorf("deadline %g: the newcomer held up to %d calls, and the others up to %d", deadline, held, most)
		}
	}
}

func TestMessagesPerCallDoNotGrowWithTheCluster(t *testing.T) {
	perCall := func(count int) float64 {
		s := must.Get(workload.LoadScenario("../../../test/scenarios/skewed.json"))
		if s.Scale(count) != nil || s.Compress(10*time.Second) != nil {
			t.Fatal("cannot resize the scenario")
		}
		got := play(t, s.Workload(), "learn")
		if got.OnTime < 0.97 {
			t.Errorf("%d nodes: %g on time", count, got.OnTime)
		}
		return float64(got.Cost.Messages) / float64(got.Offered)
	}
	if small, large := perCall(12), perCall(120); large > 2*small {
		t.Errorf("%.1f messages a call at 12 nodes, and %.1f at 120", small, large)
	}
}

func TestAPluginIsTrainedAndItsStateExported(t *testing.T) {
	server := must.Get(plugin.Listen(plugin.Config{
		Address: "127.0.0.1:0", Name: "learn", Export: learner.Export, Import: learner.Import,
		New: func() (scheduler.Policy, error) { return learner.New("learn", nil) },
	}))
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- server.Serve(ctx) }()
	defer func() {
		stop()
		if err := <-served; err != nil {
			t.Error(err)
		}
	}()

	e := Experiment{
		Cases: []Case{{Workload: standard("skewed", 4*time.Second)}}, Seeds: []uint64{1}, Export: true,
		Entrants: []Entrant{must.Get(PluginEntrant(ctx, pluginclient.Config{Address: server.Address()}))},
	}
	report, state, err := e.Run(ctx)
	if err != nil {
		t.Fatal(err)
	}
	if got := report.Results()[0].OnTime; got < 0.95 || !strings.Contains(string(state), `"by_type":[[`) {
		t.Errorf("%g on time, with the state %s", got, state)
	}
}

func TestBaselinesAreTunedUnlessTheUserSetsThem(t *testing.T) {
	w := standard("skewed", 20*time.Second)
	e := Experiment{Cases: []Case{{Workload: w, Pilot: w}}, Seeds: []uint64{1}}
	for _, text := range []string{"local", "local:queue=64"} {
		e.Entrants = append(e.Entrants, Entrant{Setting: must.Get(ParseSetting(text))})
	}
	report, _, err := e.Run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if results := report.Results(); results[0].OnTime < results[1].OnTime+0.1 {
		t.Errorf("tuned %g, untuned %g", results[0].OnTime, results[1].OnTime)
	}
}

func TestBadSettingsSayWhatToChange(t *testing.T) {
	for text, want := range map[string]string{
		"centrl": `did you mean "central"`, "local:queue": "KEY=VALUE", "local:queue=-1": "from 0", "central:probes=2": "only queue",
	} {
		if _, err := ParseSetting(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestANodeThatWasSlowIsUsedAgain(t *testing.T) {
	slowSpell := []object{{"at_s": 10, "node": 0, "speed": 0.1}, {"at_s": 20, "node": 0, "speed": 1}}
	cluster := append(nodes(1, 4, 3), object{"slots": 4, "speed": 0.2, "rates": []float64{0}})
	if got := play(t, invent(t, 200, []object{taskType("open", 1, 100, 0)}, cluster, slowSpell...), "learn").P50; got > 120 {
		t.Errorf("without a deadline, the median latency is %g ms", got)
	}
	strict := taskType("strict", 1, 50, 150)
	strict["late"] = "reject"
	if got := play(t, invent(t, 100, []object{strict}, nodes(1, 4, 5), slowSpell...), "learn").OnTime; got < 0.8 {
		t.Errorf("with late: reject, %g of calls were on time", got)
	}
}
