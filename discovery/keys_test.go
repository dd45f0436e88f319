package discovery

import (
	"bytes"
	"errors"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestTheKeyChangesWithoutADeparture(t *testing.T) {
	old, next, spare := make([]byte, 32), bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)
	a := startNode(t, Config{ID: "a"}, patient)
	b := startNode(t, Config{ID: "b", Join: a.address()}, patient)
	converge(t, a, b)
	for step, keys := range [][][]byte{{old, next, spare}, {next, old, spare}, {next, spare}} {
		for _, n := range []*testNode{a, b} {
			if err := n.SetKeys(keys[0], keys[1:]); err != nil {
				t.Fatal(err)
			}
			a.SetDigest(a.Self().Digest + uint64(step) + 1)
			converge(t, a, b)
		}
	}
	if err := a.SetKeys(next, [][]byte{{1}}); err == nil {
		t.Error("a short key was taken")
	}
	late := startNode(t, Config{ID: "late", Key: old, Join: a.address()}, patient)
	must.Eventually(t, "the old key is refused", func() bool { return errors.Is(late.JoinError(), errWrongKey) })
	if err := late.SetKeys(next, nil); err != nil {
		t.Fatal(err)
	}
	converge(t, a, b, late)
	if gone := a.departed() + b.departed(); gone != "" {
		t.Errorf("departures: %s", gone)
	}
}
