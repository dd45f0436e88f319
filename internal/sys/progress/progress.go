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

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/dunlin-faas/dunlin/internal/sys/printable"
)

const (
	terminalDelay = time.Second
	terminalEvery = 200 * time.Millisecond
	plainEvery    = 10 * time.Second
	steps         = 1000
	eraseLine     = "\r\x1b[K"
)

// Line shows one run's progress. It is safe for concurrent use, and a nil Line
// shows nothing.
type Line struct {
	w     io.Writer
	label string
	// bar only formats the text, since it knows neither logs nor when to keep quiet.
	bar *progressbar.ProgressBar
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
	return newLine(w, label, width)
}

func newLine(w io.Writer, label string, width int) *Line {
	label = printable.Label(label)
	l := &Line{w: w, label: label, width: width, start: time.Now(), bar: progressbar.NewOptions(steps,
		progressbar.OptionSetWriter(io.Discard), progressbar.OptionSetWidth(20), progressbar.OptionSetTheme(progressbar.ThemeASCII))}
	l.bar.StartWithoutRender()
	l.next = l.start.Add(plainEvery)
	if width > 0 {
		l.next = l.start.Add(terminalDelay)
	}
	return l
}

// Update says that a fraction of the run, from 0 to 1, is done. It takes a
// lock and reads the clock, so a tight loop should call it only now and then.
func (l *Line) Update(fraction float64) { l.show(fraction, "") }

// Count is Update for work that comes in pieces, with a note on what is going
// on. The note must be safe to print.
func (l *Line) Count(done, total int, note string) {
	l.show(float64(done)/float64(total), fmt.Sprintf(" %d/%d%s", done, total, note))
}

func (l *Line) show(fraction float64, note string) {
	if l == nil || !(fraction >= 0) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.bar.Set(int(min(fraction, 1) * steps)) // fails only beyond steps
	now := time.Now()
	if l.done || now.Before(l.next) {
		return
	}
	l.bar.Describe(l.label) // brings the times up to date
	text := []rune(strings.TrimSpace(l.bar.String()) + note)
	if l.drawn = l.width > 0; l.drawn {
		// A line that wraps cannot be redrawn.
		fmt.Fprint(l.w, eraseLine, string(text[:min(len(text), l.width-1)]))
		l.next = now.Add(terminalEvery)
	} else {
		// The gap grows with the run, so that an hour leaves some forty lines in a log.
		fmt.Fprintln(l.w, string(text))
		l.next = now.Add(max(plainEvery, now.Sub(l.start)/10))
	}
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
