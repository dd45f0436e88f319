package workload

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sys/textfile"
)

const (
	scenarioVersion  = 1
	maxScenarioBytes = 32 << 20
	maxRateSteps     = 100_000
	maxMillis        = float64(maxWork / time.Millisecond)
	minSpeed         = 0.001
	maxSpeed         = 1000
)

// LoadScenario reads a scenario file, as docs/scenarios.md describes it. An
// error names the file, the line and the cause.
func LoadScenario(path string) (*Scenario, error) {
	text, err := textfile.Read(path, maxScenarioBytes)
	if err != nil {
		return nil, err
	}
	d := &document{text: text}
	s := d.scenario(strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)))
	if d.err != nil {
		return nil, fmt.Errorf("%s: %w", path, d.err)
	}
	return s, nil
}

func (d *document) scenario(defaultName string) *Scenario {
	root := d.root()
	// The version comes first, since a newer file may have keys that are unknown here.
	if v := (value{"version", root.Get("version")}); d.integer(v, 1, math.MaxInt32) > scenarioVersion {
		d.fail(v, "the scenario has version %s and this dunlin reads version %d; upgrade dunlin", v.Raw, scenarioVersion)
	}
	f := d.object(root, "", "version", "name", "description", "duration_s", "rtt_ms", "cross_site_rtt_ms", "task_types", "nodes", "events")
	rtt := d.number(f["rtt_ms"], 0, 0, maxMillis)
	s := &Scenario{
		name:         d.label(f["name"], defaultName),
		duration:     fromSeconds(d.number(d.required(f["duration_s"]), 0, 0.001, maxDuration.Seconds())),
		rtt:          fromMillis(rtt),
		crossSiteRTT: fromMillis(d.number(f["cross_site_rtt_ms"], rtt, 0, maxMillis)),
	}
	s.types, s.functions = d.taskTypes(d.required(f["task_types"]))
	s.nodes = d.nodes(d.required(f["nodes"]), slices.ContainsFunc(s.types, func(t scenarioType) bool { return t.cpu > 0 }))
	if d.err == nil {
		d.events(f["events"], s)
	}
	return s
}

func (d *document) taskTypes(list value) (types []scenarioType, functions []string) {
	var shares float64
	items := d.list(list, maxTypes)
	for i, v := range items {
		f := d.object(v, v.name+".", "name", "function", "share", "service_ms", "cpu_ms", "cv", "deadline_ms", "weight", "late")
		if len(items) > 1 {
			d.required(f["share"])
		}
		late := d.label(f["late"], "run")
		if late != "run" && late != "reject" {
			d.wrong(f["late"], `"run" or "reject"`)
		}
		t := scenarioType{
			Type: Type{
				Name:       d.label(f["name"], fmt.Sprint("type", i)),
				Deadline:   fromMillis(d.number(f["deadline_ms"], 0, 0, maxMillis)),
				Weight:     d.number(f["weight"], 1, 0.001, 1e6),
				RejectLate: late == "reject",
			},
			share:   d.number(f["share"], 1, 0, 1e9),
			service: fromMillis(d.number(d.required(f["service_ms"]), 0, 0.001, maxMillis)),
			cv:      d.number(f["cv"], 0, 0, 100),
		}
		if t.cpu = fromMillis(d.number(f["cpu_ms"], 0, 0, maxMillis)); t.cpu > t.service {
			d.fail(f["cpu_ms"], "%s is the part of service_ms that computes, so it cannot be more", f["cpu_ms"].name)
		}
		function := d.label(f["function"], defaultFunction)
		if t.function = slices.Index(functions, function); t.function < 0 {
			t.function, functions = len(functions), append(functions, function)
		}
		if slices.ContainsFunc(types, func(o scenarioType) bool { return o.Name == t.Name }) {
			d.fail(f["name"], "two task types are named %q; rename one", t.Name)
		}
		shares += t.share
		types = append(types, t)
	}
	if shares == 0 {
		d.fail(list, "task_types needs a type with a share above 0")
	}
	return types, functions
}

func (d *document) nodes(list value, computing bool) []scenarioNode {
	var nodes []scenarioNode
	offered := false
	for _, v := range d.list(list, maxNodes) {
		f := d.object(v, v.name+".", "slots", "cores", "workers", "speed", "site", "rates")
		n := scenarioNode{Node: Node{
			Slots:   d.integer(f["slots"], 1, maxSlots),
			Cores:   d.integer(f["cores"], 1, maxSlots),
			Workers: d.integer(f["workers"], 1, maxSlots),
			Speed:   d.number(f["speed"], 1, minSpeed, maxSpeed),
			Site:    d.integer(f["site"], 0, maxNodes),
		}}
		if computing {
			d.required(f["cores"])
		}
		for _, step := range d.list(d.required(f["rates"]), maxRateSteps) {
			rate := d.number(d.required(step), 0, 0, maxRate)
			offered = offered || rate > 0
			n.rates = append(n.rates, rate)
		}
		nodes = append(nodes, n)
	}
	if !offered {
		d.fail(list, "nodes needs a node with a rate above 0")
	}
	return nodes
}

// events fills in s.events and marks the nodes that start absent.
func (d *document) events(list value, s *Scenario) {
	type located struct {
		Event
		source value
	}
	var events []located
	for _, v := range d.list(list, maxEvents) {
		events = append(events, located{d.event(v, len(s.nodes)), v})
	}
	slices.SortStableFunc(events, func(a, b located) int { return cmp.Compare(a.At, b.At) })
	last := make([]EventKind, len(s.nodes)) // SetSpeed until the first Kill or Add
	for _, e := range events {
		if e.Kind != SetSpeed {
			switch {
			case last[e.Node] == SetSpeed:
				s.nodes[e.Node].Absent = e.Kind == Add
			case last[e.Node] == Kill && e.Kind == Kill:
				d.fail(e.source, "%s kills node %d, which is already dead at %v", e.source.name, e.Node, e.At)
			case last[e.Node] == Add && e.Kind == Add:
				d.fail(e.source, "%s adds node %d, which is already running at %v", e.source.name, e.Node, e.At)
			}
			last[e.Node] = e.Kind
		}
		if e.At <= s.duration {
			s.events = append(s.events, e.Event)
		}
	}
	if n := len(events) - len(s.events); n > 0 {
		s.notes = append(s.notes, fmt.Sprintf("events left out because they come after duration_s: %d", n))
	}
}

func (d *document) event(v value, nodes int) Event {
	f := d.object(v, v.name+".", "at_s", "node", "speed", "kill", "add")
	e := Event{
		At:    fromSeconds(d.number(d.required(f["at_s"]), 0, 0, maxDuration.Seconds())),
		Node:  d.integer(d.required(f["node"]), 0, nodes-1),
		Speed: d.number(f["speed"], 0, minSpeed, maxSpeed),
	}
	switch speed, kill, add := e.Speed > 0, d.boolean(f["kill"]), d.boolean(f["add"]); {
	case speed && !kill && !add:
		e.Kind = SetSpeed
	case kill && !speed && !add:
		e.Kind = Kill
	case add && !speed && !kill:
		e.Kind = Add
	default:
		d.fail(v, `%s needs exactly one of "speed", "kill": true and "add": true`, v.name)
	}
	return e
}
