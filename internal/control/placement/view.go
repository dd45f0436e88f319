package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// view is a round's working copy of the cluster.
type view struct {
	hosts  []*host // by ID
	groups map[groupKey]*group
}

// host is a node and what the round has done to its memory.
type host struct {
	*Node
	members []*member
	free    int64 // less what the round has taken
	mark    int64
	// releasing is held by instances on their way out. It is not handed out
	// before they are gone, because a kill waits for calls to finish.
	releasing int64
	// promised is what the node's placeholders would take if all were called.
	promised int64
	gpus     []GPU // less what the round has taken
}

// short reports whether the node was below its low-water mark when observed.
func (h *host) short() bool { return h.Free < h.mark }

func (h *host) String() string { return fmt.Sprintf("node %q", cmp.Or(h.Name, h.ID)) }

// member is an instance and the round's verdict on it.
type member struct {
	*Instance
	host   *host
	group  *group
	memory int64
	going  bool // stopping, or killed in this round
	asleep bool // put to sleep in this round
	// evicted members are to relieve their node, by moving to target. One whose
	// replacement may already exist has no target.
	evicted bool
	target  *host
}

func (m *member) ready() bool   { return m.State == StateReady }
func (m *member) serving() bool { return m.State == StateReady || m.State == StateCold }
func (m *member) old() bool     { return m.Revision != m.group.fn.Revision }

// key tells apart the two ends of a migration, which share an instance ID.
func (m *member) key() string { return m.host.ID + "\x00" + m.ID }

type groupKey struct{ app, function string }

// group is a function and its instances.
type group struct {
	groupKey
	fn      *Function // nil unless a running app wants it
	members []*member
	// A canary's instances are a group of their own. These lead from each to the other.
	canary, stable *group
}

func (g *group) live() []*member {
	return filter(g.members, func(m *member) bool { return !m.going })
}

// busy reports whether the function must be left alone for now. That includes
// states that only a newer version knows.
func (g *group) busy() bool {
	return slices.ContainsFunc(g.members, func(m *member) bool {
		return !m.going && !m.serving() && m.State != StateStarting && m.State != StateFailed
	})
}

func newView(app App, others []App, nodes []Node) (*view, error) {
	if err := check(app); err != nil {
		return nil, fmt.Errorf("app %q: %w", app.Name, err)
	}
	v := &view{groups: map[groupKey]*group{}}
	v.want(app)
	for _, other := range others {
		// Another app's mistake is for its own owner to report.
		if other.Name != app.Name && check(other) == nil {
			v.want(other)
		}
	}
	for i := range nodes {
		n := &nodes[i]
		v.hosts = append(v.hosts, &host{Node: n, free: max(-maxMemory, min(n.Free, maxMemory)), mark: clamp(n.LowWater), gpus: copyGPUs(n.GPUs)})
	}
	slices.SortFunc(v.hosts, func(a, b *host) int { return cmp.Compare(a.ID, b.ID) })
	for i, h := range v.hosts {
		if i > 0 && v.hosts[i-1].ID == h.ID {
			return nil, fmt.Errorf("two nodes have the ID %q: list each node once", h.ID)
		}
		v.observe(h)
	}
	return v, nil
}

func check(app App) error {
	if !slices.Contains([]Status{"", Running, Paused, Exited}, app.Status) {
		return fmt.Errorf("status %q is not running, paused or exited", app.Status)
	}
	seen := make(map[string]bool, len(app.Functions))
	for _, f := range app.Functions {
		if seen[f.Name] {
			return fmt.Errorf("two functions are named %q: rename one", f.Name)
		}
		seen[f.Name] = true
		for _, f := range f.revisions() {
			switch {
			case f.Memory < 0 || f.Memory > maxMemory:
				return fmt.Errorf("function %q declares %d bytes of memory: give an amount from 0 to %s", f.Name, f.Memory, size(maxMemory))
			case f.GPUMemory < 0 || f.GPUMemory > maxMemory:
				return fmt.Errorf("function %q declares %d bytes of GPU memory: give an amount from 0 to %s", f.Name, f.GPUMemory, size(maxMemory))
			case f.Replicas < 0:
				return fmt.Errorf("function %q wants %d replicas: give 0 or more", f.Name, f.Replicas)
			}
		}
	}
	return nil
}

func (v *view) group(app, function string) *group {
	key := groupKey{app, function}
	if v.groups[key] == nil {
		v.groups[key] = &group{groupKey: key}
	}
	return v.groups[key]
}

func (v *view) want(app App) {
	if cmp.Or(app.Status, Running) == Running {
		for i := range app.Functions {
			g := v.group(app.Name, app.Functions[i].Name)
			if g.fn = &app.Functions[i]; len(g.fn.revisions()) > 1 {
				g.canary = &group{groupKey: g.groupKey, fn: g.fn.Canary, stable: g}
			}
		}
	}
}

func (v *view) observe(h *host) {
	for i := range h.Instances {
		in := &h.Instances[i]
		g := v.group(in.App, in.Function)
		if g.canary != nil && in.Revision == g.canary.fn.Revision {
			g = g.canary
		}
		h.members = append(h.members, &member{Instance: in, host: h, group: g, memory: clamp(in.Memory), going: in.State == StateStopping})
	}
	slices.SortFunc(h.members, func(a, b *member) int { return cmp.Compare(a.ID, b.ID) })
	for _, m := range h.members {
		m.group.members = append(m.group.members, m)
		if m.going {
			h.releasing += m.memory
		} else if m.State == StateCold && m.group.fn != nil {
			h.promised += m.group.fn.Memory
		}
	}
}

func (h *host) runsArch(f *Function) bool {
	return len(f.Archs) == 0 || slices.Contains(f.Archs, h.Arch)
}

func (h *host) hasLabel(key, value string) bool {
	got, ok := h.Labels[key]
	return ok && got == value
}

// accepts reports whether the node may run the function, memory aside.
func (h *host) accepts(f *Function) bool {
	if h.Cordoned || f.Docker && !h.Docker || f.Command && h.NoCommands || !h.runsArch(f) || f.needsGPU() && len(h.gpus) == 0 {
		return false
	}
	for key, value := range f.Labels {
		if !h.hasLabel(key, value) {
			return false
		}
	}
	return true
}

// refusal says why a node does not accept a function that it holds.
func (h *host) refusal() string {
	if h.Cordoned {
		return fmt.Sprintf("%v is being drained", h)
	}
	return fmt.Sprintf("%v no longer meets the function's constraints", h)
}

func (v *view) eligible(f *Function) []*host {
	return filter(v.hosts, func(h *host) bool { return h.accepts(f) })
}

// whyNoNode names the constraint that rules out the last nodes, for a function
// that no node accepts.
func (v *view) whyNoNode(f *Function) string {
	if len(v.hosts) == 0 {
		return "there is no live node"
	}
	left, subject := v.hosts, "node"
	narrow := func(keep func(*host) bool) bool {
		if len(left) < len(v.hosts) {
			subject = "otherwise eligible node"
		}
		if !slices.ContainsFunc(v.hosts, keep) {
			subject = "node"
		}
		left = filter(left, keep)
		return len(left) == 0
	}
	if narrow(func(h *host) bool { return h.Docker || !f.Docker }) {
		return "no node has Docker"
	}
	if narrow(func(h *host) bool { return !h.NoCommands || !f.Command }) {
		return "no node can keep commands from its key and from other apps; 'dunlin nodes' says why, and the node setting isolation: off runs them anyway"
	}
	if narrow(func(h *host) bool { return len(h.gpus) > 0 || !f.needsGPU() }) {
		return fmt.Sprintf("it needs a GPU, and no %s has one that works", subject)
	}
	var archs []string
	for _, h := range left {
		archs = append(archs, h.Arch)
	}
	if narrow(func(h *host) bool { return h.runsArch(f) }) {
		return fmt.Sprintf("no build for any %s's architecture: it is built for %q and the nodes are %q",
			subject, f.Archs, slices.Compact(slices.Sorted(slices.Values(archs))))
	}
	for _, key := range slices.Sorted(maps.Keys(f.Labels)) {
		if narrow(func(h *host) bool { return h.hasLabel(key, f.Labels[key]) }) {
			return fmt.Sprintf("no %s has the label %q", subject, key+"="+f.Labels[key])
		}
	}
	return "every node that could run it is cordoned"
}

// roomiest returns the host that Place picks for one need, or nil.
func roomiest(hosts []*host, need int64, room func(*host) int64) *host {
	free := make([]int64, len(hosts))
	for i, h := range hosts {
		free[i] = room(h)
	}
	placed, err := worstFit(free, []int64{need})
	if err != nil {
		return nil
	}
	return hosts[placed[0]]
}

func clamp(bytes int64) int64 { return max(0, min(bytes, maxMemory)) }

func filter[T any](all []T, keep func(T) bool) []T {
	var kept []T
	for _, x := range all {
		if keep(x) {
			kept = append(kept, x)
		}
	}
	return kept
}

// trueFirst orders true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
