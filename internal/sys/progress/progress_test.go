package progress

import (
	"strings"
	"testing"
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
		"long, log":       {0, 25 * time.Second, "a\ufffdb: 40% after 10s, about 15s left\na\ufffdb: 80% after 20s, about 5s left\n"},
		"narrow terminal": {9, 1250 * time.Millisecond, eraseLine + "a\ufffdb: 80%" + eraseLine + "a\ufffdb: 96%" + eraseLine},
	} {
		var out strings.Builder
		var elapsed time.Duration
		l := newLine(&out, "a\x1bb", c.width, func() time.Time { return time.Unix(0, int64(elapsed)) })
		for ; elapsed <= c.length; elapsed += 50 * time.Millisecond {
			l.Update(float64(elapsed) / float64(c.length))
		}
		l.Done()
		elapsed += time.Hour
		l.Update(1)
		if out.String() != c.want {
			t.Errorf("%s: got %q, want %q", name, out.String(), c.want)
		}
	}
}
