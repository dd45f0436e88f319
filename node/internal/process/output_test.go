package process

import (
	"context"
	"errors"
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
	go log.note("new")
	if lines, err := log.Wait(t.Context(), 5); err != nil || len(lines) != 1 || lines[0].Text != "new" {
		t.Errorf("got %v, %v", lines, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := log.Wait(ctx, 6); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
