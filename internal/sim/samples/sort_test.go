package samples

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestSortGivesTheSameLinesInAnyMemory(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// The long lines narrow the merge to two runs, so that it takes several passes.
	lines := []string{"", "a", "a\x00", "a\r", "prefixed", "prefixed\x00", strings.Repeat("z", 400_000), strings.Repeat("m", 70_000)}
	for range 20_000 {
		text := make([]byte, random.IntN(12))
		for i := range text {
			text[i] = "\x00\tab\xff"[random.IntN(5)]
		}
		lines = append(lines, strings.Repeat(string(text), 1+random.IntN(100)))
	}
	input := strings.Join(append(lines, "no newline"), "\n")
	want := strings.Join(slices.Sorted(strings.SplitSeq(input, "\n")), "\n") + "\n"

	for _, s := range []Sorter{{Memory: 32 << 20}, {Memory: minSortMemory}, {Memory: minSortMemory, Compress: true}} {
		var out bytes.Buffer
		s.Dir = t.TempDir()
		stats, err := s.Sort(&out, strings.NewReader(input))
		if err != nil || out.String() != want || stats.Lines != len(lines)+1 {
			t.Fatalf("%+v: %+v, %v; the output is right: %t", s, stats, err, out.String() == want)
		}
		switch tight := s.Memory == minSortMemory; {
		case !tight && stats.Spilled != 0, tight && stats.Runs < 3, tight && !s.Compress && stats.Spilled <= int64(len(want)):
			t.Errorf("%+v spilled %+v of %d bytes", s, stats, len(want))
		}
		if left, _ := os.ReadDir(s.Dir); len(left) > 0 {
			t.Errorf("%+v left %v", s, left)
		}
	}
}

func TestSortSaysWhatItCannotDo(t *testing.T) {
	for want, c := range map[string]struct {
		Sorter
		input string
	}{
		"needs 12 MiB":     {Sorter{Memory: 1 << 20}, ""},
		"line 2 is over":   {Sorter{Memory: minSortMemory}, "a\n" + strings.Repeat("b", 1<<20)},
		"spilling to disk": {Sorter{Memory: minSortMemory, Dir: t.TempDir() + "/missing"}, strings.Repeat("line\n", 200_000)},
	} {
		if _, err := c.Sort(new(bytes.Buffer), strings.NewReader(c.input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
