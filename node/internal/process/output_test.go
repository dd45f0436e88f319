package process

import (
	"math"
	"slices"
	"testing"
)

func TestLogCanBeFollowed(t *testing.T) {
	log := NewLog(3)
	for range 5 {
		log.note("old")
	}
	for after, want := range map[uint64][]uint64{0: {3, 4, 5}, 3: {4, 5}, 5: nil, math.MaxUint64: nil} {
		var got []uint64
		for _, line := range log.After(after) {
			got = append(got, line.Seq)
		}
		if !slices.Equal(got, want) {
			t.Errorf("after %d come %v", after, got)
		}
	}
	log.note("new")
	if lines := log.After(5); len(lines) != 1 || lines[0].Text != "new" {
		t.Errorf("got %v", lines)
	}
}
