package process

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.uber.org/zap"
)

const (
	// maxLine is the length at which a line of output is split.
	maxLine      = 4 << 10
	defaultLines = 500
	// tailLines is how much of stderr explains a failure.
	tailLines = 10
)

// Line is one line of a function's output, with control characters blanked.
type Line struct {
	// Seq counts a Log's lines from 1. A jump shows that lines were dropped.
	Seq    uint64
	Time   time.Time
	Stream string // "stdout", "stderr", or "dunlin" for the node's word on a failure
	Text   string
}

// Log keeps the latest lines. It is safe for concurrent use.
type Log struct {
	limit int

	mu     sync.Mutex
	lines  []Line
	oldest int
	last   uint64
}

// NewLog returns a log of at most limit lines, or of 500 if limit is not positive.
func NewLog(limit int) *Log {
	if limit <= 0 {
		limit = defaultLines
	}
	return &Log{limit: limit}
}

func (l *Log) add(line Line) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last++
	line.Seq = l.last
	if len(l.lines) < l.limit {
		l.lines = append(l.lines, line)
	} else {
		l.lines[l.oldest] = line
		l.oldest = (l.oldest + 1) % l.limit
	}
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

func (l *Log) note(text string) {
	l.add(Line{Time: time.Now(), Stream: "dunlin", Text: printable([]byte(text[:min(len(text), maxLine)]))})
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
	for {
		data, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		if len(data) == 0 {
			continue
		}
		line := Line{Time: time.Now(), Stream: stream, Text: printable(data)}
		o.log.add(line)
		if stream == "stderr" {
			o.tail.add(line)
		}
		o.logger.Info("function output", zap.String("stream", stream), zap.String("line", line.Text))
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
