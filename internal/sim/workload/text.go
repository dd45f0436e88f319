package workload

import (
	"bufio"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decodeText returns r as UTF-8 without a byte order mark and with line feeds
// for line ends. UTF-16 without a mark is known by the zero byte in its first,
// ASCII, character.
func decodeText(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	var unmarked transform.Transformer = transform.Nop
	// A failed Peek is seen again by the first Read.
	if head, _ := buffered.Peek(2); len(head) == 2 {
		switch {
		case head[0] != 0 && head[1] == 0:
			unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
		case head[0] == 0 && head[1] != 0:
			unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
		}
	}
	return &lineFeeds{r: transform.NewReader(buffered, unicode.BOMOverride(unmarked))}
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
