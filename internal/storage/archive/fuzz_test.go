package archive

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// unpacksSafely checks what an archive leaves, whether it is refused or not.
func unpacksSafely(t *testing.T, data []byte) {
	const limit = 1000
	outer, err := filepath.EvalSymlinks(t.TempDir())
	must.Succeed(t, err)
	folder := filepath.Join(outer, "in")
	must.Succeed(t, os.Mkdir(folder, 0o700))
	refused := Unpack(bytes.NewReader(data), folder, limit)
	var size int64
	must.Succeed(t, filepath.Walk(outer, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == outer {
			return err
		}
		// A link that leads nowhere does no harm.
		if target, err := filepath.EvalSymlinks(path); err == nil && !strings.HasPrefix(target+"/", folder+"/") {
			t.Fatalf("%s is, or leads, outside the folder", path)
		}
		if info.Mode().IsRegular() {
			size += info.Size()
		}
		if mode := info.Mode(); mode&fs.ModeSymlink == 0 && mode&^(fs.ModeDir|0o755) != 0 || size > limit {
			t.Fatalf("%s has mode %v, and brings the size to %d", path, mode, size)
		}
		return nil
	}))
	if entries, _ := os.ReadDir(folder); refused == nil && len(entries) > 0 {
		if _, err := Pack(io.Discard, folder); err != nil {
			t.Fatalf("what was unpacked cannot be packed: %v", err)
		}
	}
}

// fuzzedTar has a link and then a file, or as much of that as tar can hold.
func fuzzedTar(link, target, file string, size uint16, mode int64) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	if w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: target}) == nil &&
		w.WriteHeader(&tar.Header{Name: file, Size: int64(size), Mode: mode}) == nil {
		_, _ = w.Write(make([]byte, size)) // A folder takes none.
	}
	_ = w.Close()
	return data.Bytes()
}

func FuzzUnpack(f *testing.F) {
	whole := fuzzedTar("l", "d/f", "d/f", 10, 0o755)
	for _, seed := range [][]byte{nil, whole, whole[:1030], []byte("\x1f\x8b\x08")} {
		f.Add(seed)
	}
	f.Fuzz(unpacksSafely)
}

// FuzzEntries gets past the checksums, which stop most changes to the bytes.
func FuzzEntries(f *testing.F) {
	f.Add("a/l", "../f", "f", uint16(1000), int64(0o4777))
	f.Add("l", "..", "l/f", uint16(1), int64(0))
	f.Add("l", ".", "../f", uint16(1), int64(0))
	f.Add("./a/", "b/..", "big", uint16(1001), int64(0))
	f.Fuzz(func(t *testing.T, link, target, file string, size uint16, mode int64) {
		unpacksSafely(t, fuzzedTar(link, target, file, size, mode))
	})
}
