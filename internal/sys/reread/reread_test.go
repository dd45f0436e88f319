package reread

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestValueFollowsItsFileAndOutlastsABadOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "number")
		core, logged := observer.New(zap.WarnLevel)
		v := New(0, func() (int, error) {
			text, _ := os.ReadFile(file)
			return strconv.Atoi(string(text))
		}, zap.New(core), file, "")
		wait := func() { time.Sleep(interval) }
		for _, step := range []struct {
			text string
			then func()
			want int
		}{{"1", wait, 1}, {"22", func() {}, 1}, {"22", wait, 22}, {"half", wait, 22}, {"half", wait, 22}, {"33", All, 33}, {"44", All, 44}} {
			if err := os.WriteFile(file, []byte(step.text), 0o600); err != nil {
				t.Fatal(err)
			}
			if step.then(); v.Get() != step.want {
				t.Errorf("after %q it is %d, want %d", step.text, v.Get(), step.want)
			}
		}
		if logged.Len() != 1 {
			t.Errorf("it warned of %v", logged.All())
		}
	})
}

func TestPipeIsNotReadAgain(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := New("first", func() (string, error) { return "second", nil }, nil, pipe).Get(); got != "first" {
		t.Errorf("got %q", got)
	}
}
