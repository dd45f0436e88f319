package logstore

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	// A segment takes no more batches once it has segmentBytes, or segmentText unpacked.
	segmentBytes, segmentText = 64 << 10, 512 << 10
	// maxText is more than a segment can hold, even if every byte had to be escaped.
	maxText = segmentText + 8*maxQueueBytes
	// blockSize is the least that a file, or a write, costs a disk.
	blockSize = 4 << 10
)

// segmentName has the format's version. Files of another are left alone.
var segmentName = regexp.MustCompile(`^(.+)\.([0-9]{8,18})\.v1\.jsonl\.gz$`)

// segment is one file of a series. Each batch is a gzip member, and so has a checksum,
// and each record a line of JSON.
type segment struct {
	number   int64
	size     int64
	modified time.Time
	// text is its size unpacked, or 0 if this run has yet to check the file.
	text int
}

func (g segment) path(dir, series string) string {
	return filepath.Join(dir, fmt.Sprintf("%s.%08d.v1.jsonl.gz", series, g.number))
}

// findSegments returns each series' segments, oldest first.
func findSegments(dir string) (map[string][]segment, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	found := map[string][]segment{}
	for _, entry := range entries {
		parts := segmentName.FindStringSubmatch(entry.Name())
		if info, err := entry.Info(); err == nil && parts != nil {
			number, _ := strconv.ParseInt(parts[2], 10, 64) // It matched.
			found[parts[1]] = append(found[parts[1]], segment{number: number, size: info.Size(), modified: info.ModTime()})
		}
	}
	for _, segments := range found {
		slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.number, b.number) })
	}
	return found, err
}

// read returns the lines of the segment's batches, up to the first that is torn or
// damaged, and whether there was none such. A file that has gone has no lines.
func (g segment) read(dir, series string) (text []byte, intact bool) {
	data, err := os.ReadFile(g.path(dir, series))
	intact = errors.Is(err, fs.ErrNotExist) || err == nil && int64(len(data)) >= g.size
	packed := bytes.NewReader(data[:min(int64(len(data)), g.size)])
	var unpacked bytes.Buffer
	for reader := new(gzip.Reader); packed.Len() > 0; text = unpacked.Bytes() {
		if reader.Reset(packed) != nil {
			return text, false
		}
		reader.Multistream(false)
		if _, err := io.CopyN(&unpacked, reader, int64(maxText-unpacked.Len())); !errors.Is(err, io.EOF) {
			return text, false
		}
	}
	return text, intact
}

var packers = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

func pack(batch []Record) (packed []byte, text int, err error) {
	var lines, out bytes.Buffer
	encoder := json.NewEncoder(&lines)
	encoder.SetEscapeHTML(false)
	for _, r := range batch {
		if err := encoder.Encode(r); err != nil {
			return nil, 0, err
		}
	}
	packer := packers.Get().(*gzip.Writer)
	defer packers.Put(packer)
	packer.Reset(&out)
	_, err = packer.Write(lines.Bytes())
	err = cmp.Or(err, packer.Close())
	return out.Bytes(), lines.Len(), err
}

// appendBatch returns the series' segments with the batch in the last, and what the write
// counts for against the rate. The given slice is not changed, since readers share it.
func appendBatch(dir, series string, segments []segment, batch []Record) (_ []segment, cost int64, err error) {
	packed, text, err := pack(batch)
	if err != nil {
		return nil, 0, err
	}
	var g segment
	if last := len(segments) - 1; last >= 0 {
		g = segments[last]
		info, err := os.Stat(g.path(dir, series)) // Someone may have made room.
		whole := err == nil && info.Size() == g.size
		if whole && g.text == 0 {
			var lines []byte
			lines, whole = g.read(dir, series)
			g.text = len(lines)
		}
		if whole && g.size < segmentBytes && g.text < segmentText {
			segments = segments[:last]
		} else {
			g = segment{number: g.number + 1}
		}
	}
	if err := writeAt(g.path(dir, series), packed, g.size); err != nil {
		return nil, 0, err
	}
	g.size, g.text, g.modified = g.size+int64(len(packed)), g.text+text, time.Now()
	// Text that packs very well still takes CPU.
	return append(slices.Clip(segments), g), int64(max(len(packed), text/16, blockSize)), nil
}

// writeAt leaves the file as it was if it cannot add all of the data.
func writeAt(path string, data []byte, end int64) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(data, end); err != nil && end == 0 {
		err = errors.Join(err, os.Remove(path))
	} else if err != nil {
		err = errors.Join(err, file.Truncate(end))
	}
	return errors.Join(err, file.Close())
}
