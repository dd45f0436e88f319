package catalogue

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	}
	goleak.VerifyTestMain(m)
}

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

type writeID struct {
	key   string
	stamp Stamp
}

// world runs replicas beside a naive record of every write and its ancestors.
type world struct {
	t         *rapid.T
	replicas  []*replica
	sent      []Entry
	ancestors map[writeID][]writeID
}

func (w *world) write(r *replica, key string, deleted bool, now time.Time) {
	var value []byte
	if !deleted {
		value = fmt.Append(nil, len(w.sent))
	}
	e, err := r.write(key, value, deleted, now)
	old := r.entries[key]
	if err != nil || !e.version().beats(old.version()) {
		w.t.Fatalf("%+v does not replace %+v: %v", e, old, err)
	}
	parent := writeID{key, old.Stamp}
	w.ancestors[writeID{key, e.Stamp}] = append(slices.Clone(w.ancestors[parent]), parent)
	r.apply([]Entry{e}, now)
	w.sent = append(w.sent, e)
}

// deliver also checks that exactly the concurrent losses are reported.
func (w *world) deliver(r *replica, entries []Entry) {
	var copies []Entry
	for _, e := range entries {
		copies = append(copies, entryFromWire(e.wire()))
	}
	winners, conflicts, err := r.merge(copies)
	if err != nil {
		w.t.Fatal(err)
	}
	var want, got []writeID
	for _, e := range winners {
		old := writeID{e.Key, r.entries[e.Key].Stamp}
		knew := slices.Contains(w.ancestors[writeID{e.Key, e.Stamp}], old)
		if old.stamp.Node == r.node && !knew {
			want = append(want, old)
		}
	}
	for _, c := range conflicts {
		got = append(got, writeID{c.Lost.Key, c.Lost.Stamp})
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("reported %v, want %v", got, want)
	}
	r.apply(winners, noon)
}

func (w *world) repair(a, b *replica) {
	index := make(map[string]version)
	for key, e := range b.entries {
		index[key] = e.version()
	}
	pull, push := a.diff(index)
	w.deliver(a, b.lookup(pull))
	w.deliver(b, a.lookup(push))
}

func (w *world) restart(r *replica) {
	entries := slices.Collect(maps.Values(r.entries))
	*r = *newReplica(r.node)
	r.apply(entries, noon)
}

func TestReplicasConvergeUnderAnyDelivery(t *testing.T) {
	times := rapid.SampledFrom([]time.Time{noon, noon.Add(time.Hour), noon.Add(-time.Hour), {}, noon.AddDate(50, 0, 0), noon.AddDate(900, 0, 0)})
	rapid.Check(t, func(t *rapid.T) {
		w := &world{t: t, ancestors: make(map[writeID][]writeID)}
		for i := range rapid.IntRange(2, 5).Draw(t, "nodes") {
			w.replicas = append(w.replicas, newReplica(fmt.Sprint("n", i)))
		}
		pick := func() *replica { return w.replicas[rapid.IntRange(0, len(w.replicas)-1).Draw(t, "node")] }
		for range rapid.IntRange(1, 80).Draw(t, "steps") {
			switch step := rapid.IntRange(0, 7).Draw(t, "step"); {
			case step < 3 || len(w.sent) == 0:
				w.write(pick(), rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "key"), step == 2, times.Draw(t, "now"))
			case step < 6:
				w.deliver(pick(), rapid.SliceOfN(rapid.SampledFrom(w.sent), 1, 4).Draw(t, "entries"))
			case step == 6:
				w.repair(pick(), pick())
			default:
				w.restart(pick())
			}
		}
		// One more replica gets every write, in any order, and no repair.
		late := newReplica("late")
		for _, e := range rapid.Permutation(w.sent).Draw(t, "order") {
			w.deliver(late, []Entry{e})
		}
		for _, r := range slices.Concat(w.replicas, w.replicas) {
			w.repair(r, w.replicas[0])
		}
		last := make(map[string]Entry)
		for _, e := range w.sent {
			if e.Stamp.compare(last[e.Key].Stamp) > 0 {
				last[e.Key] = e
			}
		}
		for _, r := range append(w.replicas, late) {
			same := maps.EqualFunc(r.entries, last, func(a, b Entry) bool {
				return a.Stamp == b.Stamp && a.Deleted == b.Deleted && string(a.Value) == string(b.Value)
			})
			if !same || r.digest != late.digest || r.digest == 0 || r.bytes != late.bytes {
				t.Fatalf("%s holds %v, want %v", r.node, r.entries, last)
			}
		}
	})
}

func TestAbsurdEntriesAreRefusedAndTheRestKept(t *testing.T) {
	good := Entry{Key: "good", Stamp: Stamp{1, "b"}}.withSum()
	for _, bad := range []Entry{
		{Key: "k", Stamp: Stamp{math.MaxInt64, "b"}}, {Key: "k", Stamp: Stamp{-1, "b"}}, {Key: "k", Stamp: Stamp{1, ""}},
		{Key: "", Stamp: Stamp{1, "b"}}, {Key: "k", Stamp: Stamp{1, "b"}, Deleted: true, Value: []byte("x")},
	} {
		if winners, _, err := newReplica("a").merge([]Entry{bad.withSum(), good}); err == nil || len(winners) != 1 {
			t.Errorf("%+v: got %v, %v", bad, winners, err)
		}
	}
}

func TestAWildClockAffectsOnlyItsOwnKeys(t *testing.T) {
	r := newReplica("a")
	r.apply([]Entry{{Key: "near", Stamp: Stamp{wall(noon.Add(time.Hour)), "b"}}, {Key: "far", Stamp: Stamp{maxWall, "b"}}}, noon)
	e, err := r.write("other", nil, false, noon)
	must.Succeed(t, err)
	lead := e.Stamp.Time - wall(noon.Add(time.Hour))
	expect(t, lead >= 1 && lead <= maxStride, true)
}

func TestEqualStampsStillHaveOneWinner(t *testing.T) {
	a := Entry{Key: "k", Stamp: Stamp{1, "n"}, Value: []byte("a")}.withSum().version()
	b := Entry{Key: "k", Stamp: Stamp{1, "n"}, Value: []byte("b")}.withSum().version()
	expect(t, a.beats(b), !b.beats(a))
}

func TestALongChainOfWritersIsNoConflict(t *testing.T) {
	var first, last Entry
	for i := range maxSeen + 10 {
		r := newReplica(fmt.Sprint("n", i))
		var err error
		if i > 0 {
			r.apply([]Entry{last}, noon)
		}
		last, err = r.write("k", nil, false, noon)
		if must.Succeed(t, err); i == 0 {
			first = last
		}
	}
	expect(t, last.follows(first), true)
}

func TestAFullReplicaStillDeletesAndMerges(t *testing.T) {
	r := newReplica("a")
	r.apply([]Entry{{Key: "k", Stamp: Stamp{1, "a"}, Value: []byte("x")}}, noon)
	r.bytes = maxBytes
	_, err := r.write("new", []byte("x"), false, noon)
	expect(t, errors.Is(err, errFull), true)
	_, err = r.write("k", nil, true, noon)
	must.Succeed(t, err)
	_, _, err = r.merge([]Entry{{Key: "new", Stamp: Stamp{1, "b"}, Value: []byte("x")}})
	must.Succeed(t, err)
}
