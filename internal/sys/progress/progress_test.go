package progress

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOutputSuitsTheDestinationAndTheLength(t *testing.T) {
	for name, c := range map[string]struct {
		width  int
		length time.Duration
		want   string
	}{
		"short, terminal": {80, 900 * time.Millisecond, ""},
		"short, log":      {0, 9 * time.Second, ""},
		"long, log":       {0, 25 * time.Second, "a\ufffdb  40% [=======>............]  [10s:15s]\na\ufffdb  80% [===============>....]  [20s:5s]\n"},
		"narrow terminal": {9, 1250 * time.Millisecond, eraseLine + "a\ufffdb  80%" + eraseLine + "a\ufffdb  96%" + eraseLine},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			l := newLine(&out, "a\x1bb", c.width)
			for start := time.Now(); time.Since(start) <= c.length; time.Sleep(50 * time.Millisecond) {
				l.Update(float64(time.Since(start)) / float64(c.length))
			}
			l.Done()
			time.Sleep(time.Hour)
			l.Update(1)
			if out.String() != c.want {
				t.Errorf("%s: got %q, want %q", name, out.String(), c.want)
			}
		})
	}
}

func TestCountShowsWorkThatHasNotBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		l := New(&out, "job")
		for _, done := range []int{0, 0, 4} {
			time.Sleep(plainEvery)
			l.Count(done, 4, ", waiting")
		}
		want := "job   0% [....................]  [10s:0s] 0/4, waiting\n" +
			"job   0% [....................]  [20s:0s] 0/4, waiting\n" +
			"job 100% [====================] 4/4, waiting\n"
		if out.String() != want {
			t.Errorf("got %q, want %q", out.String(), want)
		}
	})
}
