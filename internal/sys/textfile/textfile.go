// Package textfile owns the decoding of small text files as editors and shells
// save them, so that configuration, keys and tokens all accept the same forms.
// Its errors never quote the content, which may be secret.
package textfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Read returns the decoded text of the file at path, which may hold at most
// limit bytes.
func Read(path string, limit int) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(data) > limit {
		return "", fmt.Errorf("%s: the file is over the limit of %d bytes; check that it is the right one", path, limit)
	}
	return Decode(path, data)
}

// Decode turns UTF-8 or UTF-16 into UTF-8 with LF line ends and no byte order
// mark. Anything else is an error that starts with "name:line:".
func Decode(name string, data []byte) (string, error) {
	text := string(data)
	if order := utf16Order(data); order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
		if len(data)%2 != 0 {
			return "", fmt.Errorf("%s:%d: the file mixes UTF-16 with another encoding or is cut short; save it as UTF-8",
				name, strings.Count(text, "\n")+1)
		}
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimLeft(text, "\ufeff"))
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) {
			return "", fmt.Errorf("%s:%d: the text is not UTF-8; save the file as UTF-8", name, i+1)
		}
		if strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
			return "", fmt.Errorf("%s:%d: the line holds a control character; remove it, and save the file as UTF-8", name, i+1)
		}
	}
	return text, nil
}

// utf16Order goes by the byte order mark, or else by the zero byte of a first
// character in ASCII. It returns nil for other encodings.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}
