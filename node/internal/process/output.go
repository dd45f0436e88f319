package process

import (
	"bufio"
	"bytes"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.uber.org/zap"
)

// maxLine is the length at which a line of output is split.
const maxLine = 4 << 10

// Line is one line of a function's output, with control characters blanked.
type Line struct {
	Time   time.Time
	Stream string // "stdout" or "stderr"
	Text   string
}

// ring keeps the latest lines. It is safe for concurrent use.
type ring struct {
	limit int

	mu     sync.Mutex
	lines  []Line
	oldest int
}

func (r *ring) add(line Line) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.lines) < r.limit {
		r.lines = append(r.lines, line)
		return
	}
	r.lines[r.oldest] = line
	r.oldest = (r.oldest + 1) % r.limit
}

func (r *ring) snapshot() []Line {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.lines[r.oldest:], r.lines[:r.oldest])
}

// output collects what all of a function's processes print.
type output struct {
	logger *zap.Logger
	lines  ring
}

// capture reads src to its end. Each line also goes to tail, if there is one.
func (o *output) capture(src io.Reader, stream string, tail *ring) {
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
		o.lines.add(line)
		if tail != nil {
			tail.add(line)
		}
		o.logger.Info("function output", zap.String("stream", stream), zap.String("line", line.Text))
	}
}

func printable(data []byte) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return ' '
		}
		return r
	}, string(bytes.ToValidUTF8(data, []byte("\uFFFD"))))
}
