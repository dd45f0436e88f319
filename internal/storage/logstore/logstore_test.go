package logstore

import (
	"encoding/base64"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func open(t *testing.T, dir string) *Store {
	s := Open(dir, func(err error) { t.Error(err) })
	t.Cleanup(s.Close)
	return s
}

func every(string) bool { return true }

func add(s *Store, series string, texts ...string) {
	for _, text := range texts {
		s.Append(series, time.Second, Record{Time: time.Now(), Kind: "stdout", Text: text})
	}
}

func textsOf(records iter.Seq[Record]) (texts []string) {
	for r := range records {
		texts = append(texts, r.Text)
	}
	return texts
}

func holds(t *testing.T, s *Store, series string, since time.Time, want ...string) {
	t.Helper()
	v := s.View(every, nil)
	forward, backward := textsOf(v.Forward(series, since)), textsOf(v.Backward(series, since))
	if slices.Reverse(backward); !slices.Equal(forward, want) || !slices.Equal(backward, want) {
		t.Errorf("%s holds %.40q, or read backward %.40q; want %.40q", series, forward, backward, want)
	}
}

// onDisk returns the folder's files, and their size together.
func onDisk(t *testing.T, dir string) (paths []string, bytes int64) {
	paths, _ = filepath.Glob(filepath.Join(dir, "*"))
	for _, path := range paths {
		info, err := os.Stat(path)
		must.Succeed(t, err)
		if bytes += info.Size(); info.Mode().Perm() != 0o600 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
	return paths, bytes
}

// noise is a line that packs badly.
func noise(random *rand.ChaCha8) string {
	data := make([]byte, 3<<10)
	_, _ = random.Read(data)
	return base64.StdEncoding.EncodeToString(data)
}

func TestRecordsAreReadAtOnceWrittenInBatchesAndKept(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "history")
	synctest.Test(t, func(t *testing.T) {
		s := open(t, dir)
		time.Sleep(time.Hour)
		add(s, "a.b", "one", "\"two\"\n<é>")
		holds(t, s, "a.b", time.Time{}, "one", "\"two\"\n<é>")
		if _, err := os.Stat(dir); err == nil {
			t.Error("something was written before the delay")
		}
		time.Sleep(time.Minute)
		if holds(t, open(t, dir), "a.b", time.Time{}, "one", "\"two\"\n<é>"); s.timer.Stop() {
			t.Error("an idle store has work planned")
		}
		later, follower := time.Now(), s.View(every, func(series string) bool { return series == "a.b" })
		defer follower.Close()
		add(s, "a.b", "three")
		add(s, "other", "x")
		if news := textsOf(slices.Values(follower.News())); !slices.Equal(news, []string{"three"}) || follower.News() != nil {
			t.Errorf("the follower got %q", news)
		}
		s.Close()

		s = open(t, dir)
		add(s, "a.b", "four")
		s.Close()
		holds(t, open(t, dir), "a.b", later, "three", "four")
		if paths, _ := onDisk(t, dir); len(paths) != 2 {
			t.Errorf("two short series take the files %q", paths)
		}
	})
}

func TestFormat1(t *testing.T) {
	got := slices.Collect(open(t, "testdata").View(every, nil).Forward("events", time.Time{}))
	want := Record{time.Date(2026, 1, 31, 9, 30, 0, 5, time.UTC), "shop", "web", "abc", 7, "run", "on n0", "a deploy", "ci"}
	if len(got) != 2 || got[0] != want || got[1].Text != "second batch" {
		t.Errorf("got %+v", got)
	}
}

func TestATornOrDamagedBatchCostsOnlyItself(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	add(s, "f", "first")
	s.flush(false)
	_, first := onDisk(t, dir)
	add(s, "f", "second")
	s.Close()
	paths, _ := onDisk(t, dir)
	whole, err := os.ReadFile(paths[0])
	must.Succeed(t, err)
	flipped := slices.Clone(whole)
	flipped[len(whole)-12] ^= 1
	damaged := [][]byte{flipped, append(slices.Clone(whole[:first]), make([]byte, 100)...)}
	for end := int(first); end < len(whole); end += 7 {
		damaged = append(damaged, whole[:end])
	}
	for _, data := range damaged {
		dir := t.TempDir()
		must.Succeed(t, os.WriteFile(filepath.Join(dir, filepath.Base(paths[0])), data, 0o600))
		must.Succeed(t, os.WriteFile(filepath.Join(dir, "f.00000009.v2.jsonl.gz"), whole, 0o600))
		s := open(t, dir)
		add(s, "f", "third")
		s.Close()
		holds(t, open(t, dir), "f", time.Time{}, "first", "third")
	}
}

func TestAFailingDiskLosesOnlyWhatMemoryCannotHold(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "history")
	synctest.Test(t, func(t *testing.T) {
		complaints := 0
		s := Open(dir, func(error) { complaints++ })
		defer s.Close()
		must.Succeed(t, os.WriteFile(dir, nil, 0o600)) // No folder can be made.
		add(s, "f", "early")
		time.Sleep(time.Minute)
		line := strings.Repeat("x", maxQueueBytes/4-Record{}.Size())
		add(s, "f", "a", "b", line, line, line, line)
		time.Sleep(time.Minute)
		want := []string{"early", "2 lines are missing here: they came too fast, or the disk was full", line, line, line, line}
		holds(t, s, "f", time.Time{}, want...)
		must.Succeed(t, os.Remove(dir))
		time.Sleep(time.Minute)
		if holds(t, open(t, dir), "f", time.Time{}, want...); complaints != 1 {
			t.Errorf("it complained %d times", complaints)
		}
	})
}

func TestAFloodIsWrittenAtABoundedRate(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		s, random := open(t, dir), rand.NewChaCha8([32]byte{})
		const seconds = 20
		for range seconds * 100 {
			add(s, "chatty", noise(random))
			time.Sleep(10 * time.Millisecond)
		}
		add(s, "quiet", "hello")
		time.Sleep(2 * time.Second)
		holds(t, open(t, dir), "quiet", time.Time{}, "hello")
		if _, bytes := onDisk(t, dir); bytes < 1<<19 || bytes > writeRate*(seconds+int64(writeBurst.Seconds()))+maxQueueBytes {
			t.Errorf("%d bytes were written", bytes)
		}
	})
}

func TestAFullStoreDropsFromTheStaleAndThenTheLargest(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		s, random := open(t, dir), rand.NewChaCha8([32]byte{})
		s.totalLimit = 4 * segmentBytes
		add(s, "stale", "old")
		time.Sleep(staleAfter)
		add(s, "quiet", "kept")
		var last string
		for range 200 {
			last = noise(random)
			add(s, "chatty", last)
			time.Sleep(time.Minute)
		}
		if _, bytes := onDisk(t, dir); bytes > s.totalLimit || bytes < s.totalLimit/2 {
			t.Errorf("it takes %d bytes", bytes)
		}
		s = open(t, dir)
		holds(t, s, "stale", time.Time{})
		holds(t, s, "quiet", time.Time{}, "kept")
		holds(t, s, "chatty", time.Now().Add(-time.Minute), last)
	})
}

func TestASeriesHasABoundOfItsOwn(t *testing.T) {
	dir := t.TempDir()
	for number := range maxSegments + 3 {
		must.Succeed(t, os.WriteFile(segment{number: int64(number)}.path(dir, "f"), nil, 0o600))
	}
	open(t, dir).Close()
	if paths, _ := onDisk(t, dir); len(paths) != maxSegments || paths[0] != (segment{number: 3}).path(dir, "f") {
		t.Errorf("%d files are left, from %s", len(paths), paths[0])
	}
}

func TestMergeKeepsTheOrderOfTime(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for count := range 6 {
		var sources []iter.Seq[int64]
		var want []int64
		for range count {
			times := make([]int64, random.IntN(5))
			for i := range times {
				times[i] = random.Int64N(20)
			}
			slices.Sort(times)
			sources, want = append(sources, slices.Values(times)), append(want, times...)
		}
		slices.Sort(want)
		if got := slices.Collect(Merge(sources, func(n int64) time.Time { return time.Unix(n, 0) })); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func FuzzSegment(f *testing.F) {
	seed, err := os.ReadFile("testdata/events.00000000.v1.jsonl.gz")
	must.Succeed(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		must.Succeed(t, os.WriteFile(segment{}.path(dir, "f"), data, 0o600))
		s := open(t, dir)
		add(s, "f", "new")
		s.Close()
		if got := textsOf(open(t, dir).View(every, nil).Backward("f", time.Time{})); len(got) == 0 || got[0] != "new" {
			t.Errorf("what was added after it is lost: got %q", got)
		}
	})
}
