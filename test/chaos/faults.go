//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/dunlin-faas/dunlin/test/chaos/internal/history"
)

// fault is one kind. Its inject breaks something, calls hold, and mends it.
type fault struct {
	kind   string
	inject func(context.Context, *injection) error
	// harmless faults must fail no call.
	harmless bool
	// A lasting fault stops no node, so in a long run another may strike during it.
	lasting bool
}

var faults = []fault{
	{kind: "kill", inject: kill},
	{kind: "power-cut", inject: powerCut},
	{kind: "freeze", inject: freeze},
	{kind: "partition", inject: partition},
	{kind: "one-way", inject: oneWay},
	{kind: "one-link", inject: oneLink},
	{kind: "long-partition", inject: longPartition},
	{kind: "loss", inject: loss, lasting: true},
	{kind: "clocks", inject: clocks, lasting: true, harmless: true},
	{kind: "full-disk", inject: fullDisk, lasting: true},
	{kind: "wiped-disk", inject: wipedDisk},
	{kind: "corrupt-copy", inject: corruptCopy},
	{kind: "leave-and-join", inject: leaveAndJoin},
	{kind: "crashed-counter", inject: crashedCounter, lasting: true},
	{kind: "rolling-restart", inject: rollingRestart, harmless: true},
	{kind: "cold-restart", inject: coldRestart},
	{kind: "hung-function", inject: hungFunction},
	{kind: "hung-instance", inject: hungInstance},
	{kind: "broken-release", inject: brokenRelease, lasting: true},
	{kind: "hung-plugin", inject: hungPlugin, lasting: true, harmless: true},
}

// shortDeck has each kind once, some of them in pairs to save time.
const shortDeck = "full-disk+kill,power-cut,freeze,partition,one-way,hung-instance,one-link,long-partition," +
	"loss+hung-function,hung-plugin+clocks,rolling-restart,cold-restart,wiped-disk,crashed-counter+corrupt-copy,leave-and-join,broken-release"

// injection is one fault under way.
type injection struct {
	*run
	history.Fault
	random *rand.Rand
	// shuffled has the hosts in an order of the fault's own.
	shuffled []*host
	// hold lets the fault last.
	hold func() error
}

// split returns a minority of the hosts, and the rest.
func (in *injection) split() (few, rest []*host) {
	cut := 1 + in.random.IntN(len(in.shuffled)/2)
	return in.shuffled[:cut], in.shuffled[cut:]
}

func together(hosts []*host, do func(*host) error) error {
	errs := make([]error, len(hosts))
	var group sync.WaitGroup
	for i, h := range hosts {
		group.Go(func() { errs[i] = do(h) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// powerCycle kills nodes, and after the hold starts them in no order.
func (in *injection) powerCycle(ctx context.Context, hosts []*host) error {
	in.Down = names(hosts)
	for _, h := range hosts {
		h.kill()
	}
	if err := in.hold(); err != nil {
		return err
	}
	return together(hosts, func(h *host) error { return h.start(ctx) })
}

func kill(ctx context.Context, in *injection) error {
	few, _ := in.split()
	in.Detail = fmt.Sprint(names(few))
	return in.powerCycle(ctx, few)
}

// powerCut is a kill of which peers hear nothing, not even that their connections
// have closed.
func powerCut(ctx context.Context, in *injection) error {
	few, rest := in.split()
	in.Detail = fmt.Sprint(names(few))
	lift, err := filter(in.unique("fault"), dropping(100, few, rest), dropping(100, rest, few))
	if err != nil {
		return err
	}
	hold := in.hold
	in.hold = func() error { return errors.Join(hold(), lift()) }
	return in.powerCycle(ctx, few)
}

func coldRestart(ctx context.Context, in *injection) error {
	// Nothing happens while all are down, so there is no reason to wait.
	in.hold = func() error { return sleep(ctx, 200*time.Millisecond) }
	if err := sleep(ctx, 2*writeInterval); err != nil {
		return err
	}
	return in.powerCycle(ctx, in.shuffled)
}

func rollingRestart(ctx context.Context, in *injection) error {
	in.Down = names(in.shuffled)
	in.Detail = fmt.Sprint(in.Down)
	for _, h := range in.shuffled {
		if err := errors.Join(h.stop(), h.start(ctx)); err != nil {
			return err
		}
		if err := await(ctx, patience, func() error { return see(ctx, in.hosts) }); err != nil {
			return err
		}
	}
	return nil
}

func freeze(_ context.Context, in *injection) error {
	h := in.shuffled[0]
	in.Frozen, in.Detail = []string{h.Name}, h.Name
	h.Signal(syscall.SIGSTOP)
	defer h.Signal(syscall.SIGCONT)
	return in.hold()
}

// filtered applies the rules during the hold.
func (in *injection) filtered(rules ...string) error {
	lift, err := filter(in.unique("fault"), rules...)
	if err != nil {
		return err
	}
	return errors.Join(in.hold(), lift())
}

// cut parts two groups during the hold, and has both write the same keys.
func (in *injection) cut(ctx context.Context, a, b []*host) error {
	in.Sides = [][]string{names(a), names(b)}
	in.Detail = fmt.Sprint(in.Sides)
	hold := in.hold
	in.hold = func() error {
		in.Split.Start = in.now()
		var writes sync.WaitGroup
		for _, h := range []*host{a[0], b[0]} {
			// The checker judges what comes of them.
			writes.Go(func() { _ = in.setSecret(ctx, h, "contested") })
			writes.Go(func() { _ = in.deploySite(ctx, h) })
		}
		err := hold()
		in.Split.End = in.now()
		in.pending.Go(writes.Wait)
		return err
	}
	return in.filtered(dropping(100, a, b), dropping(100, b, a))
}

func partition(ctx context.Context, in *injection) error {
	few, rest := in.split()
	return in.cut(ctx, few, rest)
}

// longPartition lasts until each side has forgotten the other, and must heal
// without the only node that the others were told to join.
func longPartition(ctx context.Context, in *injection) error {
	first := in.hosts[0]
	others := slices.DeleteFunc(slices.Clone(in.shuffled), func(h *host) bool { return h == first })
	a, b := others[:len(others)/2], others[len(others)/2:]
	hold := in.hold
	in.hold = func() error {
		err := await(ctx, patience, func() error {
			for _, side := range [][]*host{a, b} {
				if view, err := side[0].Peers(ctx); err != nil || len(view.Peers) > len(side) {
					return errors.Join(fmt.Errorf("%s has not given up the other side", side[0].Name), err)
				}
			}
			return nil
		})
		if err == nil && in.duration > 0 {
			// memberlist goes on gossiping to the dead for 30 s, which would heal it.
			err = errors.Join(sleep(ctx, 35*time.Second), hold())
		}
		return err
	}
	in.Down = []string{first.Name}
	first.kill()
	if err := in.cut(ctx, a, b); err != nil {
		return err
	}
	in.Merge = in.merge(ctx, others)
	in.Detail += fmt.Sprintf(" merged in %.1fs without %s", in.Merge.Seconds(), first.Name)
	return first.start(ctx)
}

func oneWay(_ context.Context, in *injection) error {
	from, to := in.split()
	if in.random.IntN(2) == 0 {
		from, to = to, from
	}
	return in.mute(from, to)
}

// oneLink leaves both hosts in touch with the rest, so gossip finds nobody dead.
func oneLink(_ context.Context, in *injection) error {
	return in.mute(in.shuffled[:1], in.shuffled[1:2])
}

func (in *injection) mute(from, to []*host) error {
	in.Detail = fmt.Sprint("from ", names(from), " to ", names(to))
	return in.filtered(dropping(100, from, to))
}

func loss(_ context.Context, in *injection) error {
	percent := 5 + in.random.IntN(26)
	in.Detail = fmt.Sprint(percent, "%")
	return in.filtered(dropping(percent, in.hosts, in.hosts))
}

// clocks steps one clock an hour forward and one an hour back, and then returns them.
func clocks(ctx context.Context, in *injection) error {
	ahead, behind := in.shuffled[0], in.shuffled[1]
	in.Detail = fmt.Sprintf("%s +1h, %s -1h", ahead.Name, behind.Name)
	step := func(offset time.Duration) error {
		// Each node has a retry pending when its clock moves.
		for _, h := range []*host{ahead, behind} {
			in.call(ctx, h, history.Call{Function: "once", Async: true}, "/flaky", 0)
		}
		return errors.Join(sleep(ctx, 200*time.Millisecond),
			ahead.setClock(offset), behind.setClock(-offset), ahead.checkClock(ctx, offset), behind.checkClock(ctx, -offset))
	}
	if err := step(time.Hour); err != nil {
		return err
	}
	return errors.Join(in.hold(), step(0))
}

func fullDisk(_ context.Context, in *injection) error {
	h := in.shuffled[0]
	in.Detail = h.Name
	empty, err := h.fillDisk()
	if err != nil {
		return err
	}
	return errors.Join(in.hold(), empty())
}

// hungFunction stops one host's function processes, and makes calls that the
// others never answer.
func hungFunction(ctx context.Context, in *injection) error {
	h := in.shuffled[0]
	in.Detail = h.Name
	for _, p := range h.functionProcesses() {
		// The handle stays true to the process, even if that ends and its ID is reused.
		if handle, err := os.FindProcess(p.pid); err == nil && strings.HasPrefix(p.args, in.program) && handle.Signal(syscall.SIGSTOP) == nil {
			defer handle.Signal(syscall.SIGCONT) //nolint:errcheck // It may have been replaced meanwhile.
		}
	}
	for _, entry := range in.hosts {
		in.pending.Go(func() { in.call(ctx, entry, history.Call{Function: "once"}, "/hang", 0) })
	}
	return in.hold()
}

// hungInstance stops one instance for good, and in a long run deadlocks another's handlers.
// It mends neither: their nodes must replace them.
func hungInstance(ctx context.Context, in *injection) error {
	signals := []syscall.Signal{syscall.SIGSTOP}
	if in.duration > 0 {
		signals = append(signals, syscall.SIGUSR1)
	}
	var victims []*os.Process
	for _, h := range in.shuffled {
		all := h.functionProcesses()
		at := slices.IndexFunc(all, func(p process) bool {
			return strings.HasPrefix(p.args, in.program) && strings.Contains(p.read("environ"), "DUNLIN_FUNCTION=again\x00")
		})
		if at < 0 || len(victims) == len(signals) {
			continue
		}
		if handle, err := os.FindProcess(all[at].pid); err == nil && handle.Signal(signals[len(victims)]) == nil {
			victims, in.Detail = append(victims, handle), in.Detail+h.Name+" "
		}
	}
	if len(victims) == 0 {
		return errors.New("there is no instance to hang")
	}
	began := in.now()
	if err := in.hold(); err != nil {
		return err
	}
	defer func() { in.Detail += fmt.Sprintf("gone within %.1fs", (in.now() - began).Seconds()) }()
	return await(ctx, patience, func() error {
		if slices.ContainsFunc(victims, func(p *os.Process) bool { return p.Signal(syscall.Signal(0)) == nil }) {
			return fmt.Errorf("%w: a hung instance has not been replaced", errUnsound)
		}
		return nil
	})
}

func hungPlugin(_ context.Context, in *injection) error {
	in.learner.Signal(syscall.SIGSTOP)
	defer in.learner.Signal(syscall.SIGCONT)
	return in.hold()
}
