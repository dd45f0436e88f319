package proxy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// spoolStride is how much of a body must arrive within the longer of the call's
	// and the client's timeouts. If any byte would do, a trickle could last for ever.
	spoolStride = 32 << 10
	// A spool leaves a quarter of its disk, and at most this, to the node's stores.
	maxDiskReserve = 256 << 20
)

// Spool keeps request bodies of unknown length on disk until their calls end. Its
// files have no names, so nobody else can open one and none outlives the process.
type Spool struct {
	dir   string
	limit int64
	used  atomic.Int64
}

// NewSpool returns a spool of at most limit bytes, on the disk that holds dir.
func NewSpool(dir string, limit int64) *Spool { return &Spool{dir: dir, limit: limit} }

// Used returns the bytes that it holds.
func (s *Spool) Used() int64 { return s.used.Load() }

// spoolFile is one body.
type spoolFile struct {
	spool *Spool
	file  *os.File // nil until the first write
	size  int64
}

func (f *spoolFile) write(data []byte) (err error) {
	s := f.spool
	f.size += int64(len(data))
	switch used := s.used.Add(int64(len(data))); {
	case f.size > s.limit:
		return &failure{TooLarge, ErrOverSpool}
	case used > s.limit:
		return &failure{NoRoom, fmt.Errorf("such bodies take up the node's max_spool of %d bytes", s.limit)}
	case s.diskIsFull(len(data)):
		return &failure{NoRoom, errors.New("the disk of the node's data_dir is full")}
	}
	if f.file == nil {
		if f.file, err = os.CreateTemp(s.dir, ".spool-"); err == nil {
			err = os.Remove(f.file.Name())
		}
	}
	if err == nil {
		_, err = f.file.Write(data)
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok { // The path is not for clients.
		return &failure{NoRoom, fmt.Errorf("the disk of the node's data_dir is full or failing: %w", cause.Err)}
	}
	return err
}

func (s *Spool) diskIsFull(wanted int) bool {
	var disk unix.Statfs_t
	if unix.Statfs(s.dir, &disk) != nil || disk.Blocks == 0 {
		return false // The write will tell.
	}
	block := uint64(disk.Bsize)
	return disk.Bavail*block < uint64(wanted)+min(disk.Blocks*block/4, maxDiskReserve)
}

func (f *spoolFile) close() {
	if f.file != nil {
		f.file.Close()
	}
	if f.size > 0 {
		f.spool.used.Add(-f.size)
	}
}

// Spooled reports whether NewRequest waited for a body of unknown length. The call's
// time limit has then started afresh.
func (q *Request) Spooled() bool { return q.spooled.spool != nil }

// spool takes in a body of unknown length, and leaves the request as if it had come
// with one. A body that turns out to be small never touches the disk.
func (q *Request) spool() error {
	q.spooled.spool = q.opts.Spool
	buf := largeBuffers.Get().(*[largeBuffer]byte)
	defer largeBuffers.Put(buf)
	rest, err := q.receive(buf[:])
	if err == nil && (q.spooled.size > 0 || len(rest) > maxHeld) {
		err = q.spooled.write(rest)
	}
	if err != nil {
		q.spent = true
		q.closeClientAfterReply()
		return err
	}
	_ = http.NewResponseController(q.w).SetReadDeadline(time.Time{})
	if q.arrived(); q.spooled.size == 0 {
		q.held = slices.Clone(rest)
	} else {
		q.streamed, q.length = true, q.spooled.size
	}
	return nil
}

// receive reads the body to its end through buf, which goes to disk each time that
// it is full. It returns what is left in it.
func (q *Request) receive(buf []byte) ([]byte, error) {
	var limit time.Duration
	if !q.opts.Cutoff.IsZero() {
		limit = time.Until(q.opts.Cutoff)
	}
	rc, strideBegan := http.NewResponseController(q.w), time.Now()
	for filled, stride := 0, 0; ; {
		_ = rc.SetReadDeadline(q.holdBy()) // A writer without deadlines has no client to wait for.
		n, err := q.in.Body.Read(buf[filled:])
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			return nil, q.bodyFailure(err)
		}
		now := time.Now()
		if limit != 0 {
			q.opts.Cutoff = now.Add(limit)
		}
		if filled, stride = filled+n, stride+n; stride >= spoolStride {
			stride, strideBegan = 0, now
		}
		switch {
		case q.opts.MaxBody > 0 && q.spooled.size+int64(filled) > q.opts.MaxBody:
			return nil, q.tooLarge()
		case last:
			return buf[:filled], nil
		case limit != 0 && now.Sub(strideBegan) > max(limit, q.client.timeout):
			return nil, &failure{BadBody, ErrSlowClient}
		case filled == len(buf):
			if err := q.spooled.write(buf); err != nil {
				return nil, err
			}
			filled = 0
		}
	}
}
