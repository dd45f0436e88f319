package process

import (
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestLogCanBeFollowed(t *testing.T) {
	log := NewLog(3)
	for range 5 {
		log.Note("old")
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
	log.Note("new")
	if lines := log.After(5); len(lines) != 1 || lines[0].Text != "new" {
		t.Errorf("got %v", lines)
	}
}

func TestFloodIsKeptOutOfTheNodesLogAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const flood = 20_000
		core, logged := observer.New(zap.InfoLevel)
		log, before := NewLog(0), DroppedLines()
		// The calls of exec mode share a log, and so a rate.
		for range 2 {
			NewOutput(log, zap.New(core)).Capture(strings.NewReader(strings.Repeat("line\n", flood/2)), "stdout")
		}
		time.Sleep(2 * time.Second)
		passed, dropped := logged.FilterMessage("function output").Len(), int(DroppedLines()-before)
		if passed < 1000 || passed > flood/4 || passed+dropped != flood || logged.FilterField(zap.Int("lines", dropped)).Len() != 1 {
			t.Errorf("%d lines passed and %d were dropped, with the warnings %v", passed, dropped, logged.FilterLevelExact(zap.WarnLevel).All())
		}
		NewOutput(log, zap.New(core)).Capture(strings.NewReader("calm\n"), "stdout")
		if logged.FilterField(zap.String("line", "calm")).Len() != 1 || log.After(flood)[0].Text != "calm" {
			t.Error("a line after the flood is missing")
		}
	})
}
