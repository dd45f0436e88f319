package jobs

import (
	"bytes"
	"slices"
)

// chunks is a writer that sends each piece as a message.
type chunks func(data []byte) error

func (send chunks) Write(p []byte) (n int, err error) {
	for piece := range slices.Chunk(p, chunkSize) {
		// gRPC may keep a message after sending it.
		if err := send(bytes.Clone(piece)); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

// pieces is a reader of the messages that next receives.
type pieces struct {
	next func() ([]byte, error)
	rest []byte
}

func (r *pieces) Read(p []byte) (n int, err error) {
	for len(r.rest) == 0 {
		if r.rest, err = r.next(); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
