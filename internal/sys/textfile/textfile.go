// Package textfile owns the decoding of text files, so that every format accepts
// the same forms: UTF-8, or UTF-16 with a byte order mark, and any line ends.
// Its errors never quote the content, which may be secret.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the decoded text of the file at path, which may hold at most
// limit bytes.
func Read(path string, limit int) (string, error) {
	data, err := Head(path, limit+1)
	if err != nil {
		return "", err
	}
	if len(data) > limit {
		return "", fmt.Errorf("%s: the file is over the limit of %d bytes; check that it is the right one", path, limit)
	}
	return Decode(path, data)
}

// Head returns up to that many of a file's first bytes, as they are.
func Head(path string, size int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(size)))
}

// Decode is NewReader for a whole file. What is not plain text is an error that
// starts with "name:line:".
func Decode(name string, data []byte) (string, error) {
	var decoded strings.Builder
	if _, err := io.Copy(&decoded, NewReader(bytes.NewReader(data))); err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	line := 1
	for _, r := range decoded.String() {
		switch {
		case r == '\n':
			line++
		case r == 0, r == unicode.ReplacementChar:
			return "", fmt.Errorf("%s:%d: the text is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8", name, line)
		case r == '\ufeff', r != '\t' && unicode.IsControl(r):
			return "", fmt.Errorf("%s:%d: the line holds the invisible control character %U; remove it, and save the file as UTF-8", name, line, r)
		}
	}
	return decoded.String(), nil
}

// NewReader returns r as UTF-8, with LF line ends and no byte order mark. It
// does not check the text.
func NewReader(r io.Reader) io.Reader {
	return &lineFeeds{r: transform.NewReader(r, encoding.BOMOverride(transform.Nop))}
}

// lineFeeds turns CR and CRLF into LF.
type lineFeeds struct {
	r       io.Reader
	afterCR bool
}

func (l *lineFeeds) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	out := p[:0]
	for _, b := range p[:n] {
		switch {
		case b == '\r':
			out = append(out, '\n')
		case b != '\n' || !l.afterCR:
			out = append(out, b)
		}
		l.afterCR = b == '\r'
	}
	return len(out), err
}
