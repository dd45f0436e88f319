package logqueue

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
)

func TestUnreadLogHoldsNobodyUpAndSaysWhatIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to := io.Pipe()
		w := New(to, func(lines int) []byte { return fmt.Appendln(nil, lines, "missing") })
		before, line := Dropped(), strings.Repeat("x", 1023)+"\n"
		fmt.Fprintln(w, "first")
		synctest.Wait()
		for range limit/len(line) + 7 {
			fmt.Fprint(w, line)
		}
		_ = w.Sync()
		go func() {
			_ = w.Sync()
			fmt.Fprintln(w, "last")
			_ = w.Sync()
			to.Close()
		}()
		text, _ := io.ReadAll(from)
		if want := "first\n" + strings.Repeat(line, limit/len(line)) + "7 missing\nlast\n"; string(text) != want || Dropped()-before != 7 {
			t.Errorf("%d were dropped, and the log of %d bytes ends in %q", Dropped()-before, len(text), text[max(0, len(text)-30):])
		}
		fmt.Fprintln(w, "to a closed pipe")
		if _ = w.Sync(); Dropped()-before != 8 {
			t.Error("a line that could not be written was not counted")
		}
	})
}
