package process

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

// Failure says why an instance is down.
type Failure struct {
	// Cause is the reason alone. Error adds Stderr, which may hold secrets.
	Cause error
	// OOM says that it was killed for lack of memory.
	OOM bool
	// Stderr holds the last lines of that stream, oldest first.
	Stderr []string
	// advice is for a server that has never been ready.
	advice string
}

func (f *Failure) Error() string {
	if len(f.Stderr) == 0 {
		return f.Cause.Error()
	}
	return fmt.Sprintf("%v; stderr: %s", f.Cause, strings.Join(f.Stderr, " | "))
}

func (f *Failure) Unwrap() error { return f.Cause }

// BlameMemory marks the failure as an out-of-memory kill under limit, in bytes,
// which is 0 if it was the machine that ran out.
func (f *Failure) BlameMemory(limit int64) {
	f.OOM = true
	if limit > 0 {
		f.Cause = fmt.Errorf("out of memory (raise memory above %s, or use less): %w", humanize.IBytes(uint64(limit)), f.Cause)
	} else {
		f.Cause = fmt.Errorf("the machine ran out of memory: %w", f.Cause)
	}
}
