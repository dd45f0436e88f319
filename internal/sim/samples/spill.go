package samples

import (
	"bufio"
	"bytes"
	"compress/flate"
	"container/heap"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
)

// spill keeps sorted runs one after another in a file that has no name, and so
// goes with the process.
type spill struct {
	dir      string
	compress bool
	maxDirty int64

	file         *os.File
	writer       *bufio.Writer
	packer       *flate.Writer
	size, synced int64
	runs         []*io.SectionReader
}

func (s *spill) open() (err error) {
	if s.file, err = os.CreateTemp(s.dir, "sort-"); err != nil {
		return err
	}
	s.writer = bufio.NewWriterSize(s, ioBuffer)
	if s.compress {
		s.packer, _ = flate.NewWriter(s, flate.DefaultCompression) // Only a bad level fails.
		s.writer.Reset(s.packer)
	}
	return os.Remove(s.file.Name())
}

func (s *spill) close() {
	if s.file != nil {
		s.file.Close()
	}
}

// Write waits for the disk now and then, which leaves the kernel free to drop
// the pages.
func (s *spill) Write(p []byte) (int, error) {
	n, err := s.file.Write(p)
	if s.size += int64(n); err == nil && s.size-s.synced >= s.maxDirty {
		s.synced, err = s.size, s.file.Sync()
	}
	return n, err
}

// add appends the run that write produces and flushes.
func (s *spill) add(write func(*bufio.Writer) error) (err error) {
	if s.file == nil {
		err = s.open()
	}
	start := s.size
	if err == nil {
		err = write(s.writer)
	}
	if err == nil && s.compress {
		err = s.packer.Close()
		s.packer.Reset(s)
	}
	if err != nil {
		return fmt.Errorf("spilling to disk: %w", err)
	}
	s.runs = append(s.runs, io.NewSectionReader(s.file, start, s.size-start))
	return nil
}

// mergeAll merges up to fanIn runs at a time, each read through a buffer that
// holds the longest line.
func (s *spill) mergeAll(out *bufio.Writer, buffer, fanIn int) error {
	for len(s.runs) > fanIn {
		// A pass takes no more runs than it must for the last one to fit.
		some := s.runs[:min(fanIn, len(s.runs)-fanIn+1)]
		if err := s.add(func(w *bufio.Writer) error { return s.merge(w, some, buffer) }); err != nil {
			return err
		}
		s.runs = s.runs[len(some):]
		debug.FreeOSMemory()
	}
	return s.merge(out, s.runs, buffer)
}

func (s *spill) merge(out *bufio.Writer, runs []*io.SectionReader, buffer int) error {
	var heads cursors
	for _, run := range runs {
		var from io.Reader = run
		if s.compress {
			from = flate.NewReader(run)
		}
		c := &cursor{reader: bufio.NewReaderSize(from, buffer)}
		if err := c.advance(); err == nil {
			heads = append(heads, c)
		} else if !errors.Is(err, io.EOF) {
			return err
		}
	}
	for heap.Init(&heads); len(heads) > 0; {
		_, _ = out.Write(heads[0].text) // Flush reports it.
		_ = out.WriteByte('\n')
		switch err := heads[0].advance(); {
		case err == nil:
			heap.Fix(&heads, 0)
		case errors.Is(err, io.EOF):
			heap.Pop(&heads)
		default:
			return err
		}
	}
	return out.Flush()
}

// cursor is the next line of a run.
type cursor struct {
	reader *bufio.Reader
	text   []byte
	prefix uint64
}

func (c *cursor) advance() error {
	text, err := c.reader.ReadSlice('\n')
	if err == nil {
		c.text = text[:len(text)-1]
		c.prefix = prefixOf(c.text)
	}
	return err
}

// cursors is a heap with the least line on top.
type cursors []*cursor

func (h cursors) Len() int      { return len(h) }
func (h cursors) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *cursors) Push(c any)   { *h = append(*h, c.(*cursor)) }

func (h cursors) Less(i, j int) bool {
	if h[i].prefix != h[j].prefix {
		return h[i].prefix < h[j].prefix
	}
	return bytes.Compare(h[i].text, h[j].text) < 0
}

func (h *cursors) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
