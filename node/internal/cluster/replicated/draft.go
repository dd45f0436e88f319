package replicated

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/proto/storev1"
)

// Draft is a value that is written bit by bit, for however long that takes, before a
// [Change] gives it a key. If that write fails, another may try. Close must follow.
type Draft struct {
	lease *Lease
	// small is the content until it needs a file, which is pending until the first write.
	small   []byte
	file    *storev1.File
	pending *pendingFile
	// checked is the size up to which the disk was last known to have room.
	checked int64
	err     error
	taken   bool
}

// Draft begins a value.
func (l *Lease) Draft() *Draft { return &Draft{lease: l} }

// Write fails with [ErrDiskFull] rather than use the disk's reserve.
func (d *Draft) Write(p []byte) (n int, err error) {
	if d.err == nil {
		d.err = d.add(p)
	}
	if d.err != nil {
		return 0, d.err
	}
	return len(p), nil
}

func (d *Draft) add(p []byte) (err error) {
	if d.file == nil {
		if d.small = append(d.small, p...); len(d.small) <= maxInline {
			return nil
		}
		p, d.small, d.file = d.small, nil, &storev1.File{Name: newID()}
		d.lease.r.drafts.Store(d.file.Name, true)
		if d.pending, err = d.lease.r.folder.begin(d.file.Name); err != nil {
			return err
		}
	}
	if d.file.Size += int64(len(p)); d.file.Size > d.checked {
		if d.checked = d.file.Size + chunkSize; !d.lease.HasRoom(int64(len(p)) + chunkSize) {
			return ErrDiskFull
		}
	}
	_, err = d.pending.Write(p)
	return err
}

func (d *Draft) finish() ([]byte, *storev1.File, error) {
	if d.err == nil && d.pending != nil {
		if d.err = d.pending.keep(); d.err == nil {
			d.pending = nil
		}
	}
	if d.err == nil && d.file == nil && !d.lease.r.hasRoom(int64(len(d.small)), false) {
		return nil, nil, ErrDiskFull
	}
	return d.small, d.file, d.err
}

// Close discards the content, unless a write has taken it or may have.
func (d *Draft) Close() {
	if d.file == nil {
		return
	}
	// The sweep tries again.
	if d.pending != nil {
		_ = d.pending.file.Cleanup()
	}
	if !d.taken {
		_ = os.Remove(d.lease.r.folder.place(d.file.Name))
	}
	d.lease.r.drafts.Delete(d.file.Name)
}

// drafting reports whether a file is a draft's. A pending one has its name after a dot.
func (r *replica) drafting(file string) (found bool) {
	for name := range r.drafts.Range {
		found = found || strings.HasPrefix(strings.TrimPrefix(file, "."), name.(string))
	}
	return found
}

// ReadPart writes out a stretch of a key's value.
func (l *Lease) ReadPart(key string, offset, size int64, to io.Writer) error {
	return l.read(key, func(record *storev1.Record) error {
		if length := int64(len(record.Value)) + record.File.GetSize(); offset < 0 || size < 0 || size > length-offset {
			return fmt.Errorf("a value of %d bytes has no %d from %d on", length, size, offset)
		}
		if record.File != nil {
			return l.r.readPart(l, record.File, offset, size, to)
		}
		_, err := to.Write(record.Value[offset : offset+size])
		return err
	})
}
