// Package logqueue stands between a server and its log, which may be a pipe that
// nobody reads. Writing never waits: what finds no room is dropped, and counted.
package logqueue

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// limit bounds the bytes that wait, and so also those being written.
	limit = 1 << 20
	// syncWait is how long an exit waits for the last lines.
	syncWait = time.Second
)

var dropped atomic.Uint64

// Dropped counts the lines that this process's logs have not taken.
func Dropped() uint64 { return dropped.Load() }

// Writer is a zapcore.WriteSyncer, and is safe for concurrent use.
type Writer struct {
	out    io.Writer
	report func(lines int) []byte

	mu      sync.Mutex
	waiting []byte
	gap     int           // lines dropped since the last report
	idle    chan struct{} // closed when the goroutine ends; nil while there is none
}

// New returns a writer to out. report makes the line that stands where so many are missing.
func New(out io.Writer, report func(lines int) []byte) *Writer {
	return &Writer{out: out, report: report}
}

// Write takes one whole line.
func (w *Writer) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) >= limit {
		w.gap++
		dropped.Add(1)
		return len(line), nil
	}
	if w.waiting = append(w.waiting, line...); w.idle == nil {
		w.idle = make(chan struct{})
		go w.flush()
	}
	return len(line), nil
}

func (w *Writer) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.waiting) > 0 {
		batch, gap := w.waiting, w.gap
		w.waiting, w.gap = nil, 0
		w.mu.Unlock()
		if gap > 0 {
			batch = append(batch, w.report(gap)...)
		}
		// Line by line, since a pipe keeps only short writes apart from other writers'.
		for line := range bytes.Lines(batch) {
			if _, err := w.out.Write(line); err != nil {
				dropped.Add(1)
			}
		}
		w.mu.Lock()
	}
	close(w.idle)
	w.idle = nil
}

// Sync waits for what has been written so far, for a second at most.
func (w *Writer) Sync() error {
	w.mu.Lock()
	idle := w.idle
	w.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(syncWait):
		}
	}
	return nil
}
