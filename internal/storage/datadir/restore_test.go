package datadir

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

const testManifest = `{"version":1,"node_id":"0123456789abcdef"}`

func archiveOf(t testing.TB, manifest string, entries ...tar.Header) []byte {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	err := archive.WriteHeader(&tar.Header{Name: manifestFile, Size: int64(len(manifest))})
	_, _ = io.WriteString(archive, manifest) // Close reports a failure.
	for _, entry := range entries {
		err = errors.Join(err, archive.WriteHeader(&entry))
	}
	if err = errors.Join(err, archive.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}

func TestABadBackupLeavesNothing(t *testing.T) {
	identity := tar.Header{Name: identityFile}
	good := archiveOf(t, testManifest, identity)
	flipped := bytes.Clone(good)
	flipped[len(flipped)-6] ^= 1 // in the checksum
	with := func(entry tar.Header) []byte { return archiveOf(t, testManifest, identity, entry) }
	parent := t.TempDir()
	for name, c := range map[string]struct {
		archive []byte
		says    string
	}{
		"text":           {[]byte("this is no archive"), "not an archive"},
		"newer":          {archiveOf(t, `{"version":2}`), "newer release"},
		"cut short":      {good[:len(good)-4], "cut short"},
		"checksum":       {flipped, "damaged"},
		"no identity":    {archiveOf(t, testManifest), "no identity.json"},
		"twice":          {with(identity), "exists"},
		"upwards":        {with(tar.Header{Name: "files/../../out.json"}), "not a plain file"},
		"absolute":       {with(tar.Header{Name: filepath.Join(parent, "out.json")}), "not a plain file"},
		"symbolic link":  {with(tar.Header{Name: "files/v1", Typeflag: tar.TypeSymlink, Linkname: parent}), "not a plain file"},
		"hard link":      {with(tar.Header{Name: "a.json", Typeflag: tar.TypeLink, Linkname: "../out.json"}), "not a plain file"},
		"foreign":        {with(tar.Header{Name: "run/program"}), "not a plain file"},
		"empty database": {with(tar.Header{Name: "async.db"}), "damaged"},
	} {
		path := filepath.Join(parent, "data")
		if _, err := Restore(bytes.NewReader(c.archive), path); !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("%s: %v", name, err)
		}
		inside, _ := contents(path)
		if beside, _ := contents(parent); len(inside) > 0 || len(beside) != 1 {
			t.Errorf("%s: left %q inside and %q beside", name, inside, beside)
		}
	}
}

func TestABackupHasOnlyWhatLasts(t *testing.T) {
	d := open(t, t.TempDir())
	for _, name := range []string{"a.json", "a.json.damaged", "cluster.key", "files/v1/hash", "files/v1/.partial-1", "secrets/f/word", "run/hash/a.json"} {
		path := filepath.Join(d.Path(), name)
		must.Succeed(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(name), 0o600)))
	}
	var backup bytes.Buffer
	must.Succeed(t, d.Backup(&backup))
	var names []string
	m, err := unpack(&backup, func(name string, _ int64, _ io.Reader) error {
		names = append(names, name)
		return nil
	})
	if want := []string{"a.json", "files/v1/hash", identityFile}; err != nil || m.NodeID != d.NodeID() || !slices.Equal(names, want) {
		t.Errorf("got %q of node %s: %v", names, m.NodeID, err)
	}

	// A plain copy of a database in use could be torn.
	must.Succeed(t, os.WriteFile(filepath.Join(d.Path(), "other.db"), nil, 0o600))
	if err := d.Backup(io.Discard); !strings.Contains(fmt.Sprint(err), "other.db") {
		t.Errorf("with a database that no store covers: %v", err)
	}
}

func TestANodeRefusesHalfARestore(t *testing.T) {
	path := t.TempDir()
	must.Succeed(t, os.WriteFile(filepath.Join(path, restoringFile), nil, 0o600))
	if _, err := Open(path); !strings.Contains(fmt.Sprint(err), "interrupted") {
		t.Errorf("got %v", err)
	}
}

func TestWriteKeepsEachDamagedFile(t *testing.T) {
	d := open(t, t.TempDir())
	var kept []string
	d.OnSetAside = func(path string, _ error) {
		text, err := os.ReadFile(path)
		must.Succeed(t, err)
		kept = append(kept, filepath.Base(path)+"="+string(text))
	}
	for _, text := range []string{"first", "second"} {
		must.Succeed(t, os.WriteFile(filepath.Join(d.Path(), "f.json"), []byte(text), 0o600))
		must.Succeed(t, d.Write("f.json", 1, 1))
	}
	if want := []string{"f.json.damaged=first", "f.json.2.damaged=second"}; !slices.Equal(kept, want) {
		t.Errorf("kept %q", kept)
	}
}

func FuzzBackupNames(f *testing.F) {
	f.Add(archiveOf(f, testManifest, tar.Header{Name: identityFile}, tar.Header{Name: "jobs/../../a.json"}))
	f.Fuzz(func(t *testing.T, archive []byte) {
		_, _ = unpack(bytes.NewReader(archive), func(name string, _ int64, _ io.Reader) error {
			if !filepath.IsLocal(name) {
				t.Errorf("%q would be written", name)
			}
			return nil
		})
	})
}
