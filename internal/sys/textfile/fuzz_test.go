package textfile

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"", "a\r\nb\r", "\ufeffé\t😀\n", "\xff\xfea\x00", "\x00a\xd8\x00", "a\x00b", "\xc3", "\x1b[2J"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := Decode("file", data)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "file:") || len(err.Error()) > 120 {
				t.Fatalf("the error has no position, or quotes the content: %v", err)
			}
			return
		}
		if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Fatalf("%q is not plain text", text)
		}
		var saved []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))) {
			saved = binary.LittleEndian.AppendUint16(saved, unit)
		}
		if again, err := Decode("file", saved); again != text {
			t.Fatalf("saved on Windows, %q reads as %q, %v", text, again, err)
		}
	})
}
