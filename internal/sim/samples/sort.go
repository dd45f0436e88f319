package samples

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime/debug"
	"slices"
	"unsafe"
)

const (
	// sortOverhead is what the process takes besides its lines: the Go runtime,
	// the program's own data, and buffers.
	sortOverhead = 10 << 20
	// minSortMemory is the least in which a Sorter works.
	minSortMemory = 12 << 20
	ioBuffer      = 64 << 10
	lineSize      = int(unsafe.Sizeof(line{}))
)

// Sorter is an external merge sort of lines, in the order of their bytes. Its
// output does not depend on its memory.
type Sorter struct {
	// Memory is the limit of the whole process, in bytes.
	Memory int64
	// Dir takes what does not fit. Empty means the temporary folder.
	Dir string
	// Compress trades CPU time for disk space.
	Compress bool
}

// SortStats say how much a sort spilled.
type SortStats struct {
	Lines, Runs int
	// Spilled counts the bytes written to disk, in all passes.
	Spilled int64
}

// line is a line's place in a batch. Most comparisons need only its first bytes.
type line struct {
	prefix      uint64
	start, size uint32
}

func prefixOf(text []byte) uint64 {
	var first [8]byte
	copy(first[:], text)
	return binary.BigEndian.Uint64(first[:])
}

// batch holds text from the front of one block and its index from the back, so
// that lines of any length fill the same memory and none of it is garbage.
type batch struct {
	index []line // the whole block; index[first:] is in use
	text  []byte // the whole block; text[:used] is in use
	// text[open:used] is the line being read.
	first, open, used int
	longest           int
}

func newBatch(size int) *batch {
	index := make([]line, size/lineSize)
	return &batch{index: index, first: len(index), text: unsafe.Slice((*byte)(unsafe.Pointer(&index[0])), len(index)*lineSize)}
}

func (b *batch) fits(piece []byte) bool { return b.used+len(piece) <= (b.first-1)*lineSize }

func (b *batch) endLine() {
	text := b.text[b.open:b.used]
	b.first--
	b.index[b.first] = line{prefixOf(text), uint32(b.open), uint32(len(text))}
	b.open, b.longest = b.used, max(b.longest, len(text))
}

// drain writes the finished lines in order, and keeps the open one.
func (b *batch) drain(w *bufio.Writer) error {
	lines := b.index[b.first:]
	text := func(l line) []byte { return b.text[l.start : l.start+l.size] }
	slices.SortFunc(lines, func(x, y line) int {
		if x.prefix != y.prefix {
			return cmp.Compare(x.prefix, y.prefix)
		}
		return bytes.Compare(text(x), text(y))
	})
	for _, l := range lines {
		_, _ = w.Write(text(l)) // Flush reports it.
		_ = w.WriteByte('\n')
	}
	b.first, b.open, b.used = len(b.index), 0, copy(b.text, b.text[b.open:b.used])
	return w.Flush()
}

// Sort copies the lines of in to out. The last gets a newline if it has none.
func (s Sorter) Sort(out io.Writer, in io.Reader) (stats SortStats, err error) {
	if s.Memory < minSortMemory {
		return stats, fmt.Errorf("sorting needs %d MiB of memory, and has %d bytes", minSortMemory>>20, s.Memory)
	}
	// The page cache counts against a cgroup, and cannot be dropped while it is dirty.
	dirty := (s.Memory - sortOverhead) / 16
	room := int(min(s.Memory-sortOverhead-dirty, math.MaxInt/4, math.MaxUint32))
	disk := &spill{dir: s.Dir, compress: s.Compress, maxDirty: dirty}
	defer disk.close()

	b := newBatch(room)
	if stats.Lines, err = fill(b, in, room/4, disk); err != nil {
		return stats, err
	}
	if len(disk.runs) == 0 {
		return stats, b.drain(bufio.NewWriterSize(out, ioBuffer))
	}
	if err = disk.add(b.drain); err != nil {
		return stats, err
	}
	buffer := max(ioBuffer, b.longest+1)
	stats.Runs = len(disk.runs)
	debug.FreeOSMemory() // The merge's buffers take the batch's place.
	err = disk.mergeAll(bufio.NewWriterSize(out, ioBuffer), buffer, max(2, room/(4*buffer)))
	stats.Spilled = disk.size
	return stats, err
}

// fill reads all of in, and spills the batch whenever it is full.
func fill(b *batch, in io.Reader, maxLine int, disk *spill) (lines int, err error) {
	for reader := bufio.NewReaderSize(in, ioBuffer); ; {
		piece, err := reader.ReadSlice('\n')
		last := errors.Is(err, io.EOF)
		if err == nil {
			piece = piece[:len(piece)-1]
		} else if !last && !errors.Is(err, bufio.ErrBufferFull) {
			return lines, fmt.Errorf("reading the input: %w", err)
		}
		if b.used-b.open+len(piece) > maxLine {
			return lines, fmt.Errorf("line %d is over %d bytes, which is too long for this much memory", lines+1, maxLine)
		}
		if !b.fits(piece) {
			if err := disk.add(b.drain); err != nil {
				return lines, err
			}
		}
		b.used += copy(b.text[b.used:], piece)
		if err == nil || last && b.used > b.open {
			b.endLine()
			lines++
		}
		if last {
			return lines, nil
		}
	}
}
