package archive

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func build(t *testing.T, private fs.FileMode) string {
	t.Helper()
	dir := t.TempDir()
	must.Succeed(t, os.MkdirAll(dir+"/lib/empty", 0o700))
	must.Succeed(t, os.WriteFile(dir+"/run", []byte("program"), 0o100|private))
	must.Succeed(t, os.WriteFile(dir+"/lib/"+strings.Repeat("é", 90), []byte("data"), private))
	must.Succeed(t, os.Symlink("../run", dir+"/lib/link"))
	return dir
}

func pack(t *testing.T, path string) ([]byte, string) {
	t.Helper()
	var data bytes.Buffer
	hash, err := Pack(&data, path)
	must.Succeed(t, err)
	if want := fmt.Sprintf("%x", sha256.Sum256(data.Bytes())); hash != want {
		t.Fatalf("the hash is %s, and that of the bytes %s", hash, want)
	}
	return data.Bytes(), hash
}

func expectMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	if info, err := os.Stat(path); err != nil || info.Mode() != want {
		t.Errorf("%s: got %v, %v; want %v", path, info, err, want)
	}
}

func TestHashFollowsOnlyFromContent(t *testing.T) {
	a, b := build(t, 0o600), build(t, 0o644)
	must.Succeed(t, os.Chtimes(b+"/run", time.Unix(9, 0), time.Unix(9, 0)))
	link := t.TempDir() + "/latest"
	must.Succeed(t, os.Symlink(b, link))
	_, first := pack(t, a)
	if _, second := pack(t, link); first != second {
		t.Error("times, permissions or the folder's name changed the hash")
	}
	must.Succeed(t, os.Chmod(a+"/run", 0o600))
	if _, third := pack(t, a); first == third {
		t.Error("the executable bit did not change the hash")
	}
}

func TestUnpackedFilesAreReadableByAll(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	source, out := build(t, 0o600), t.TempDir()
	data, hash := pack(t, source)
	must.Succeed(t, Unpack(bytes.NewReader(data), out, 11))
	for name, mode := range map[string]fs.FileMode{
		".": fs.ModeDir | 0o755, "lib/empty": fs.ModeDir | 0o755, "lib/link": 0o555, "lib/" + strings.Repeat("é", 90): 0o444,
	} {
		expectMode(t, filepath.Join(out, name), mode)
	}
	if _, again := pack(t, out); again != hash {
		t.Error("the unpacked folder differs from the source")
	}
	data, _ = pack(t, source+"/run")
	out = t.TempDir()
	must.Succeed(t, Unpack(bytes.NewReader(data), out, 7))
	expectMode(t, out+"/run", 0o555)
}

func TestPackRefusesWhatCannotTravel(t *testing.T) {
	dir := t.TempDir()
	must.Succeed(t, os.Symlink("../elsewhere", dir+"/link"))
	if _, err := Pack(io.Discard, dir); !strings.Contains(fmt.Sprint(err), "outside the folder") {
		t.Errorf("a link: %v", err)
	}
	must.Succeed(t, syscall.Mkfifo(dir+"/fifo", 0o600))
	if _, err := Pack(io.Discard, dir); !strings.Contains(fmt.Sprint(err), "cannot be shipped") {
		t.Errorf("a pipe: %v", err)
	}
}

func tarOf(t *testing.T, headers ...tar.Header) []byte {
	t.Helper()
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, header := range headers {
		must.Succeed(t, w.WriteHeader(&header))
		_, err := w.Write(make([]byte, header.Size))
		must.Succeed(t, err)
	}
	must.Succeed(t, w.Close())
	return data.Bytes()
}

func TestUnpackStaysInsideItsFolderAndLimits(t *testing.T) {
	parent := t.TempDir()
	file := func(name string) tar.Header { return tar.Header{Name: name, Size: 60} }
	link := func(name, to string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: to}
	}
	for i, c := range []struct {
		data []byte
		want string
	}{
		{tarOf(t, file(parent+"/x")), "must be relative"},
		{tarOf(t, file("../x")), "must be relative"},
		{tarOf(t, file("a/../../x")), "must be relative"},
		{tarOf(t, link("a", parent)), "outside"},
		{tarOf(t, link("a/b", "../..")), "outside"},
		{tarOf(t, link("a", "."), link("b", "a/..")), "outside"},
		{tarOf(t, link("a", "."), link("a/b", "..")), "under a file or link"},
		{tarOf(t, link("a", "b"), file("a")), "used twice"},
		{tarOf(t, tar.Header{Typeflag: tar.TypeLink, Name: "a", Linkname: "../x"}), "only folders"},
		{tarOf(t, tar.Header{Typeflag: tar.TypeChar, Name: "a"}), "only folders"},
		{tarOf(t, file("a"), file("b")), "raise max_files"},
		{tarOf(t, file(strings.Repeat("a/", maxDepth)+"a")), "folders deep"},
		{tarOf(t, file("a"))[:530], "unexpected EOF"},
		{[]byte("not an archive"), "tar archive"},
	} {
		out := parent + "/out"
		must.Succeed(t, os.Mkdir(out, 0o700))
		if err := Unpack(bytes.NewReader(c.data), out, 100); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("case %d: got %v, want %s", i, err, c.want)
		}
		must.Succeed(t, os.RemoveAll(out))
		if left, _ := os.ReadDir(parent); len(left) > 0 {
			t.Fatalf("case %d wrote %v", i, left)
		}
	}
	if full := (budget{entries: maxEntries}); full.add(0) == nil {
		t.Error("the number of entries is not bounded")
	}
}

func TestArchivesFromTarLoseSpecialBits(t *testing.T) {
	out := t.TempDir()
	data := tarOf(t, tar.Header{Typeflag: tar.TypeDir, Name: "./", Mode: 0o1777}, tar.Header{Name: "./bin/run", Mode: 0o6777})
	must.Succeed(t, Unpack(bytes.NewReader(data), out, 1))
	expectMode(t, out, fs.ModeDir|0o755)
	expectMode(t, out+"/bin/run", 0o555)
}
