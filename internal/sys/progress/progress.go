// Package progress owns the line that tells a user how far a long run has come.
// On a terminal it is redrawn in place, elsewhere it is a plain line now and
// then, and a short run prints nothing.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/term"
)

const (
	terminalDelay = time.Second
	terminalEvery = 200 * time.Millisecond
	plainEvery    = 10 * time.Second
	eraseLine     = "\r\x1b[K"
)

// Line shows one run's progress. It is safe for concurrent use, and a nil Line
// shows nothing.
type Line struct {
	w     io.Writer
	label string
	now   func() time.Time
	// width is the terminal's, or 0 if w is not one.
	width int

	mu          sync.Mutex
	start, next time.Time
	drawn, done bool
}

// New starts the clock of a run. Call Update as it goes and Done before
// printing anything else. w is normally standard error.
func New(w io.Writer, label string) *Line {
	width := 0
	if f, ok := w.(*os.File); ok && os.Getenv("TERM") != "dumb" && term.IsTerminal(int(f.Fd())) {
		if width, _, _ = term.GetSize(int(f.Fd())); width <= 0 {
			width = 80
		}
	}
	return newLine(w, label, width, time.Now)
}

func newLine(w io.Writer, label string, width int, now func() time.Time) *Line {
	label = strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, label)
	l := &Line{w: w, label: label, width: width, now: now, start: now()}
	l.next = l.start.Add(plainEvery)
	if width > 0 {
		l.next = l.start.Add(terminalDelay)
	}
	return l
}

// Update says that a fraction of the run, from 0 to 1, is done. It takes a
// lock and reads the clock, so a tight loop should call it only now and then.
func (l *Line) Update(fraction float64) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	if l.done || now.Before(l.next) {
		return
	}
	elapsed := now.Sub(l.start)
	text := l.label + ": " + describe(fraction, elapsed)
	if l.width == 0 {
		// The gap grows with the run, so that an hour leaves some forty lines in a log.
		l.next = now.Add(max(plainEvery, elapsed/10))
		fmt.Fprintln(l.w, text)
		return
	}
	// A line that wraps cannot be redrawn.
	runes := []rune(text)
	fmt.Fprint(l.w, eraseLine, string(runes[:min(len(runes), l.width-1)]))
	l.next, l.drawn = now.Add(terminalEvery), true
}

func describe(fraction float64, elapsed time.Duration) string {
	if !(fraction >= 0.01) {
		return fmt.Sprintf("0%% after %v", elapsed.Round(time.Second))
	}
	fraction = min(fraction, 1)
	left := time.Duration(float64(elapsed) * (1 - fraction) / fraction)
	return fmt.Sprintf("%d%% after %v, about %v left", int(100*fraction), elapsed.Round(time.Second), left.Round(time.Second))
}

// Done erases the line. Later updates are ignored.
func (l *Line) Done() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.drawn {
		fmt.Fprint(l.w, eraseLine)
	}
	l.drawn, l.done = false, true
}
