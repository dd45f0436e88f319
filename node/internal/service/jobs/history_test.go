package jobs

import (
	"fmt"
	"testing"
	"time"
)

func TestPaceFollowsTheSizeOfInputs(t *testing.T) {
	full := func(size int64, seconds time.Duration) pastRun {
		return pastRun{InputSize: size, Ran: seconds * time.Second}
	}
	for name, c := range map[string]struct {
		runs []pastRun
		want time.Duration // for an input of 400
	}{
		"nothing known":        {nil, firstGuess},
		"one size":             {[]pastRun{full(100, 1), full(100, 3)}, 8 * time.Second},
		"a line":               {[]pastRun{full(100, 3), full(200, 4)}, 6 * time.Second},
		"size does not matter": {[]pastRun{full(100, 6), full(200, 4)}, 5 * time.Second},
		"empty inputs":         {[]pastRun{full(0, 2)}, 2 * time.Second},
		"a run that spilled":   {[]pastRun{full(400, 1), {InputSize: 400, Asked: 2, Granted: 1, Ran: time.Hour}}, time.Second},
	} {
		h := history{}
		for _, r := range c.runs {
			h.add(terms{}, r)
		}
		if got := h.pace(terms{}).of(400).Round(time.Millisecond); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestHistoryIsBounded(t *testing.T) {
	h, spilled := history{}, pastRun{Asked: 2, Granted: 1}
	h.add(terms{}, spilled)
	for range 2 * maxRuns {
		h.add(terms{}, pastRun{})
	}
	if runs := h[terms{}.historyKey()]; len(runs) != maxRuns+1 || runs[0] != spilled {
		t.Errorf("full-size runs should not push out the other kind: %v", runs)
	}
	for i := range maxHistories {
		h.add(terms{Function: fmt.Sprint(i)}, pastRun{Unix: 1})
	}
	if len(h) != maxHistories || h[terms{}.historyKey()] != nil {
		t.Errorf("%d histories are kept, or the stalest is among them", len(h))
	}
}
