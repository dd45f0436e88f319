package placement

import "fmt"

// maxMemory (1 PiB) caps every amount that comes from outside, so that sums of
// them do not overflow.
const maxMemory = 1 << 50

// Ledger is a node's own account of its memory. Owners plan from views that may
// be stale, so a node starts a process only after Reserve has succeeded, and
// calls Release once the process is gone. The caller provides the lock.
type Ledger struct {
	free    int64
	entries map[string]entry
}

type entry struct{ declared, measured int64 }

func (e entry) charge() int64 { return max(e.declared, e.measured) }

// NewLedger returns an empty account of limit bytes.
func NewLedger(limit int64) *Ledger {
	return &Ledger{free: max(limit, 0), entries: map[string]entry{}}
}

// Reserve sets aside an instance's declared memory, or returns ErrNoRoom unless
// strictly more than that is free. Repeating it changes nothing; with another
// amount it resizes the reservation, and only the growth has to fit.
func (l *Ledger) Reserve(id string, declared int64) error {
	if declared < 0 || declared > maxMemory {
		return fmt.Errorf("instance %q declares %d bytes of memory: give an amount from 0 to %s", id, declared, size(maxMemory))
	}
	old, known := l.entries[id]
	next := entry{declared, old.measured}
	if growth := next.charge() - old.charge(); (growth > 0 || !known) && l.free <= growth {
		return fmt.Errorf("%w: needs %s but the node has %s free", ErrNoRoom, size(growth), size(l.free))
	}
	l.set(id, next)
	return nil
}

// Measure records what an instance really uses. It can overdraw the account.
// A measurement that arrives after Release is ignored.
func (l *Ledger) Measure(id string, used int64) {
	if e, ok := l.entries[id]; ok {
		l.set(id, entry{e.declared, min(used, maxMemory)})
	}
}

func (l *Ledger) set(id string, e entry) {
	l.free += l.Charged(id) - e.charge()
	l.entries[id] = e
}

// Release returns an instance's memory, if it has any.
func (l *Ledger) Release(id string) {
	l.free += l.Charged(id)
	delete(l.entries, id)
}

// Charged returns the larger of an instance's declared and measured memory.
func (l *Ledger) Charged(id string) int64 { return l.entries[id].charge() }

// Free returns the limit less all charges. It may be negative.
func (l *Ledger) Free() int64 { return l.free }
