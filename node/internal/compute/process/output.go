package process

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"go.uber.org/zap"
)

const (
	// maxLine is the length at which a line of output is split.
	maxLine      = 4 << 10
	defaultLines = 200
	// tailLines is how much of stderr explains a failure.
	tailLines = 10

	// A function may add logRate bytes a second to the node's log, after a burst of
	// logBurst's worth. Each line counts for lineOverhead more than its text.
	logRate, logBurst, lineOverhead = 256 << 10, 2 * time.Second, 128
	// Reading rests after each floodBytes, so that a flood takes little CPU.
	floodBytes, floodRest = 128 << 10, 5 * time.Millisecond
)

var droppedLines atomic.Uint64

// DroppedLines counts the lines that functions printed too fast for the node's log.
func DroppedLines() uint64 { return droppedLines.Load() }

// Line is one line of a function's output, with control characters blanked.
type Line struct {
	// Seq counts a Log's lines from 1. A jump shows that lines were dropped.
	Seq    uint64
	Time   time.Time
	Stream string // "stdout", "stderr", or NoteStream
	Text   string
}

// NoteStream is the Stream of the node's word on a failure.
const NoteStream = "dunlin"

// Log keeps the latest lines. It is safe for concurrent use, once its fields are set.
type Log struct {
	// Sink, if set, is given each line too. It must not block.
	Sink func(Line)
	// Pace may be shared with the logs of a function's other instances.
	Pace *Pace
	// Seen is the time up to which the output of a container to be adopted has been read.
	Seen  time.Time
	limit int

	mu     sync.Mutex
	lines  []Line
	oldest int
	last   uint64
}

// Pace bounds the output that goes to the node's log. The zero value is ready for use.
type Pace struct {
	mu sync.Mutex
	// paidUntil is when the lines passed to the node's log will have been due at logRate.
	paidUntil time.Time
	// unreported counts the lines that were not passed on, until the node's log says so.
	unreported int
}

// NewLog returns a log of at most limit lines, or of 200 if limit is not positive.
func NewLog(limit int) *Log {
	if limit <= 0 {
		limit = defaultLines
	}
	return &Log{limit: limit, Pace: new(Pace)}
}

func (l *Log) add(line Line) {
	l.mu.Lock()
	l.last++
	line.Seq = l.last
	if len(l.lines) < l.limit {
		l.lines = append(l.lines, line)
	} else {
		l.lines[l.oldest] = line
		l.oldest = (l.oldest + 1) % l.limit
	}
	if l.mu.Unlock(); l.Sink != nil {
		l.Sink(line)
	}
}

// admit reports whether a line of that size may go to the node's log. If not, logger
// hears within a second how many were left out.
func (p *Pace) admit(now time.Time, size int, logger *zap.Logger) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ahead := max(p.paidUntil.Sub(now), 0); ahead < logBurst {
		p.paidUntil = now.Add(ahead + time.Duration(size)*time.Second/logRate)
		return true
	}
	droppedLines.Add(1)
	if p.unreported++; p.unreported == 1 {
		time.AfterFunc(time.Second, func() {
			p.mu.Lock()
			lines := p.unreported
			p.unreported = 0
			p.mu.Unlock()
			logger.Warn("the function prints too fast, so lines are dropped from this log", zap.Int("lines", lines))
		})
	}
	return false
}

// After returns the kept lines that follow seq, oldest first; 0 gives them all.
func (l *Log) After(seq uint64) []Line {
	l.mu.Lock()
	defer l.mu.Unlock()
	if seq >= l.last {
		return nil
	}
	lines := make([]Line, min(l.last-seq, uint64(len(l.lines))))
	first := l.oldest + len(l.lines) - len(lines)
	for i := range lines {
		lines[i] = l.lines[(first+i)%len(l.lines)]
	}
	return lines
}

// Note adds the node's word on a failure.
func (l *Log) Note(text string) {
	l.add(Line{Time: time.Now(), Stream: NoteStream, Text: printable([]byte(text[:min(len(text), maxLine)]))})
}

// Output takes what one process or container prints to the function's log and the
// node's, and remembers the end of its stderr.
type Output struct {
	logger    *zap.Logger
	log, tail *Log
}

// NewOutput returns the Output for one run.
func NewOutput(log *Log, logger *zap.Logger) *Output {
	return &Output{logger: logger, log: log, tail: NewLog(tailLines)}
}

// Capture reads src, which is the stream "stdout" or "stderr", to its end.
func (o *Output) Capture(src io.Reader, stream string) {
	reader := bufio.NewReaderSize(src, maxLine)
	for flood := 0; ; {
		data, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		size := len(data) + lineOverhead
		if flood += size; flood >= floodBytes {
			flood = 0
			time.Sleep(floodRest)
		}
		if len(data) == 0 {
			continue
		}
		line := Line{Time: time.Now(), Stream: stream, Text: printable(data)}
		o.log.add(line)
		if stream == "stderr" {
			o.tail.add(line)
		}
		if o.logger.Core().Enabled(zap.InfoLevel) && o.log.Pace.admit(line.Time, size, o.logger) {
			o.logger.Info("function output", zap.String("stream", stream), zap.String("line", line.Text))
		}
	}
}

// Stderr returns the last lines of that stream.
func (o *Output) Stderr() []string {
	var texts []string
	for _, line := range o.tail.After(0) {
		texts = append(texts, line.Text)
	}
	return texts
}

func printable(data []byte) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return ' '
		}
		return r
	}, string(bytes.ToValidUTF8(data, []byte("\uFFFD"))))
}
