package telemetry

import (
	"bytes"
	"encoding/json"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
)

const (
	lineVersion = 1
	// gather is the pause between writes, so that busy nodes write many lines at once.
	gather   = 10 * time.Millisecond
	maxWrite = 64 << 10
)

// line is one request in the access log; docs/telemetry.md describes the fields.
type line struct {
	Version    int       `json:"v"`
	Time       time.Time `json:"time"`
	Node       string    `json:"node"`
	Kind       string    `json:"kind"`
	CallID     string    `json:"call_id,omitempty"`
	TraceID    string    `json:"trace_id,omitempty"`
	Client     string    `json:"client,omitempty"`
	From       string    `json:"from,omitempty"`
	Method     string    `json:"method"`
	Path       string    `json:"path"`
	Function   string    `json:"function,omitempty"`
	Type       string    `json:"type,omitempty"`
	Tenant     string    `json:"tenant,omitempty"`
	Status     int       `json:"status"`
	Error      string    `json:"error,omitempty"`
	Outcome    string    `json:"outcome"`
	Action     string    `json:"action,omitempty"`
	RanOn      string    `json:"ran_on,omitempty"`
	DurationMS float64   `json:"duration_ms"`
	DeadlineMS float64   `json:"deadline_ms,omitempty"`
}

// accessLog writes lines on a goroutine of its own.
type accessLog struct {
	tally
	path       string
	log        *zap.Logger
	lines      chan *line
	stop, done chan struct{}

	// These are the goroutine's. torn is set while the file ends in half a line.
	file   *os.File
	torn   bool
	buffer bytes.Buffer
}

func openAccessLog(o Options) (*accessLog, error) {
	a := &accessLog{
		path: o.Settings.AccessLog, log: o.Log,
		lines: make(chan *line, o.Settings.TelemetryQueue), stop: make(chan struct{}), done: make(chan struct{}),
	}
	var err error
	if a.file, err = openForAppending(a.path); err != nil {
		return nil, err
	}
	a.tally = newTally(o.Metrics, "access_log_lines_total", "Lines of the access log, by what became of them.")
	go a.run()
	return a, nil
}

func openForAppending(path string) (*os.File, error) {
	if path != config.Stdout {
		// Without O_NONBLOCK a named pipe that nobody reads would hold up the start.
		return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o640)
	}
	// Go ends the process if descriptor 1 itself meets a closed pipe.
	copied, err := unix.FcntlInt(1, unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), path), nil
}

func (a *accessLog) add(l *line) {
	l.Version = lineVersion
	select {
	case a.lines <- l:
	default:
		a.dropped.Inc()
	}
}

func (a *accessLog) run() {
	defer close(a.done)
	for {
		select {
		case l := <-a.lines:
			if a.write(l); len(a.lines) < cap(a.lines)/16 {
				time.Sleep(gather)
			}
		case <-a.stop:
			for len(a.lines) > 0 {
				a.write(<-a.lines)
			}
			a.file.Close()
			return
		}
	}
}

// write writes the line and those behind it at one go, so that none is split
// between two files, or mixed with another writer's.
func (a *accessLog) write(first *line) {
	a.follow()
	if a.buffer.Reset(); a.torn {
		a.buffer.WriteByte('\n')
	}
	start, encoder, count := a.buffer.Len(), json.NewEncoder(&a.buffer), 1
	_ = encoder.Encode(first) // Strings and finite numbers always encode.
	for ; len(a.lines) > 0 && a.buffer.Len() < maxWrite; count++ {
		_ = encoder.Encode(<-a.lines)
	}
	text := a.buffer.Bytes()
	n, err := a.file.Write(text)
	if n > 0 {
		a.torn = text[n-1] != '\n'
	}
	if err != nil {
		a.log.Warn("cannot write the access log", zap.Error(err))
	}
	whole := bytes.Count(text[start:max(start, n)], []byte{'\n'})
	a.written.Add(float64(whole))
	a.failed.Add(float64(count - whole))
}

// follow moves to a new file if the old one was renamed or removed, so rotation
// needs no signal. If there can be no new one, the old one goes on.
func (a *accessLog) follow() {
	if a.path == config.Stdout {
		return
	}
	named, namedErr := os.Stat(a.path)
	if open, err := a.file.Stat(); err == nil && namedErr == nil && os.SameFile(named, open) {
		return
	}
	file, err := openForAppending(a.path)
	if err != nil {
		a.log.Warn("cannot open the access log again; lines still go to the old file", zap.Error(err))
		return
	}
	a.file.Close()
	a.file, a.torn = file, false
}

func (a *accessLog) close() {
	close(a.stop)
	select {
	case <-a.done:
	case <-time.After(flushTimeout):
		a.log.Warn("the access log takes no more; its last lines are lost", zap.Int("lines", len(a.lines)))
	}
}
