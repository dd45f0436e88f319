package textfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryEncodingGivesTheSameText(t *testing.T) {
	for _, data := range []string{
		"a\né", "\ufeffa\r\né", "a\ré",
		"\xff\xfea\x00\r\x00\n\x00\xe9\x00", "\xfe\xff\x00a\x00\n\x00\xe9",
	} {
		if got, err := Decode("f", []byte(data)); got != "a\né" || err != nil {
			t.Errorf("Decode(%q) = %q, %v", data, got, err)
		}
	}
}

func TestUndecodableTextNamesTheLine(t *testing.T) {
	for _, data := range []string{"a\n\xe9", "ab\n\x00", "\xff\xfea\x00\n\x00b", "\xff\xfe\n\x00\x00\xd8a\x00", "\ufeffa\n\xe9", "a\n\ufeffb"} {
		if _, err := Decode("f", []byte(data)); err == nil || !strings.HasPrefix(err.Error(), "f:2: ") {
			t.Errorf("Decode(%q): %v", data, err)
		}
	}
}

func TestUTF16WithoutAMarkIsRefused(t *testing.T) {
	for _, data := range []string{"a\x00b\x00", "\x00a\x00b"} {
		if _, err := Decode("f", []byte(data)); err == nil || !strings.Contains(err.Error(), "byte order mark; save the file as UTF-8") {
			t.Errorf("Decode(%q): %v", data, err)
		}
	}
}

func TestReadIsBounded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(path, []byte("12345"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := Read(path, 5); got != "12345" || err != nil {
		t.Errorf("at the limit: %q, %v", got, err)
	}
	if _, err := Read(path, 4); err == nil {
		t.Error("a file over the limit was read")
	}
}
