package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
)

// maxChunkLine bounds a chunk's size line, with its extensions.
const maxChunkLine = 4 << 10

// errNeedMore asks the caller to fill the connection's buffer.
var errNeedMore = errors.New("more of the reply is needed")

type framing uint8

const (
	untilClose framing = iota
	sized
	chunked
)

// bodyReader decodes a reply's body from what its connection has buffered. It
// never waits, so that its caller can flush to the client before each wait.
type bodyReader struct {
	framing   framing
	afterData bool // the line ending of a chunk's data comes next
	ended     bool
	left      int64 // of the body or the current chunk
	trailers  []field
}

// next consumes one step of the body and returns its data, which may be none.
// The data is valid until the next fill.
func (b *bodyReader) next(c *conn) ([]byte, error) {
	data := c.buffered()
	switch {
	case b.framing == sized && b.left == 0:
		b.ended = true
		return nil, nil
	case len(data) == 0:
		return nil, errNeedMore
	case b.framing == untilClose:
		c.r = c.w
		return data, nil
	case b.left > 0:
		n := int(min(b.left, int64(len(data))))
		b.left -= int64(n)
		c.r += n
		return data[:n], nil
	}
	n, err := b.chunkLine(data)
	c.r += n
	return nil, err
}

// chunkLine parses what stands between two chunks' data, and returns its length.
func (b *bodyReader) chunkLine(data []byte) (int, error) {
	eol := bytes.IndexByte(data, '\n')
	switch {
	case eol > maxChunkLine, eol < 0 && len(data) > maxChunkLine:
		return 0, errors.New("its reply has an overlong chunk header")
	case eol < 0:
		return 0, errNeedMore
	}
	line := bytes.TrimSuffix(data[:eol], []byte("\r"))
	if b.afterData {
		if len(line) > 0 {
			return 0, errors.New("its reply has a chunk longer than it announced")
		}
		b.afterData = false
		return eol + 1, nil
	}
	digits, _, _ := bytes.Cut(line, []byte(";"))
	size, err := strconv.ParseUint(string(bytes.TrimRight(digits, " \t")), 16, 63)
	if err != nil {
		return 0, fmt.Errorf("its reply has a malformed chunk size: %.40q", line)
	}
	if size > 0 {
		b.left, b.afterData = int64(size), true
		return eol + 1, nil
	}
	end := blockEnd(data, eol)
	switch {
	case end > maxHead, end < 0 && len(data) >= maxHead:
		return 0, errHeadTooLarge
	case end < 0:
		return 0, errNeedMore
	}
	b.trailers, err = appendFields(nil, string(data[eol+1:end]))
	b.ended = err == nil
	return end, err
}
