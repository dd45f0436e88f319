package catalogue

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/dunlin-faas/dunlin/internal/proto/cataloguev1"
)

const (
	// chunkSize and keysPerMessage keep messages well under gRPC's limit of 4 MiB.
	chunkSize      = 64 << 10
	keysPerMessage = 1024
	// maxEncoded leaves room for an entry's key and stamps.
	maxEncoded = maxValue + 1<<20
	// Entries that arrive together share a write to disk, up to this many bytes.
	batchBytes = 4 << 20
)

func (s Stamp) wire() *cataloguev1.Stamp { return &cataloguev1.Stamp{Time: s.Time, Node: s.Node} }

func stampFromWire(s *cataloguev1.Stamp) Stamp { return Stamp{s.GetTime(), s.GetNode()} }

func (e Entry) wire() *cataloguev1.Entry {
	wire := &cataloguev1.Entry{Key: e.Key, Stamp: e.Stamp.wire(), Value: e.Value, Deleted: e.Deleted}
	for _, stamp := range e.seen {
		wire.Seen = append(wire.Seen, stamp.wire())
	}
	return wire
}

func entryFromWire(wire *cataloguev1.Entry) Entry {
	e := Entry{Key: wire.GetKey(), Stamp: stampFromWire(wire.GetStamp()), Value: wire.GetValue(), Deleted: wire.GetDeleted()}
	for _, stamp := range wire.GetSeen() {
		e.seen = append(e.seen, stampFromWire(stamp))
	}
	return e.withSum()
}

// sendEntries encodes the entries and hands them to send in chunks.
func sendEntries(entries []Entry, send func([]byte) error) error {
	w := bufio.NewWriter(chunkWriter(send))
	for _, e := range entries {
		if _, err := protodelim.MarshalTo(w, e.wire()); err != nil {
			return err
		}
	}
	return w.Flush()
}

// receiveEntries merges the entries in the chunks that receive returns until
// io.EOF. It keeps those that arrived whole even if the stream breaks, so that
// a poor link still makes progress.
func (c *Catalogue) receiveEntries(receive func() ([]byte, error)) error {
	r := bufio.NewReader(&chunkReader{receive: receive})
	var (
		batch  []Entry
		size   int
		failed error
	)
	for {
		var wire cataloguev1.Entry
		if err := (protodelim.UnmarshalOptions{MaxSize: maxEncoded}).UnmarshalFrom(r, &wire); err != nil {
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return cmp.Or(c.merge(batch), failed, err)
		}
		batch = append(batch, entryFromWire(&wire))
		if size += len(wire.GetValue()); size >= batchBytes || len(batch) >= keysPerMessage {
			failed = cmp.Or(failed, c.merge(batch))
			batch, size = nil, 0
		}
	}
}

type chunkWriter func([]byte) error

func (send chunkWriter) Write(p []byte) (n int, err error) {
	for n < len(p) {
		chunk := p[n:min(n+chunkSize, len(p))]
		// gRPC may keep a message after sending it, and a Writer must not keep p.
		if err := send(bytes.Clone(chunk)); err != nil {
			return n, err
		}
		n += len(chunk)
	}
	return n, nil
}

type chunkReader struct {
	receive func() ([]byte, error)
	rest    []byte
}

func (r *chunkReader) Read(p []byte) (n int, err error) {
	for len(r.rest) == 0 {
		if r.rest, err = r.receive(); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
