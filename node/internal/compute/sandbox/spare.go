package sandbox

import (
	"sync"
	"time"
)

// refillWait lets the instance that took the spare have the machine to start in.
const refillWait = 100 * time.Millisecond

// Spare holds a first process that has started, which is most of what a box costs, and
// has yet to be told anything. It gets one after each box that is opened through it, so a
// node that runs no command has none. The zero value is ready, and nil holds nothing.
type Spare struct {
	mu     sync.Mutex
	box    *Box
	refill *time.Timer // nil unless one is due
	closed bool
}

func (s *Spare) take() (*Box, error) {
	if s == nil {
		return launch()
	}
	s.mu.Lock()
	box := s.box
	if s.box = nil; s.refill == nil {
		s.refill = time.AfterFunc(refillWait, s.fill)
	}
	s.mu.Unlock()
	if box == nil || box.Ended() {
		return launch()
	}
	return box, nil
}

func (s *Spare) fill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refill = nil; !s.closed {
		s.box, _ = launch() // The next box tries for itself, and reports the failure.
	}
}

// Close ends the process, and no other is started.
func (s *Spare) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.box != nil {
		s.box.Close()
	}
}
