package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func open(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

func TestOneNodeAtATimeWithAStableID(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a", "b")
	first := open(t, path)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the directory is not private: %v, %v", info, err)
	}
	if _, err := Open(path); !errors.Is(err, ErrLocked) {
		t.Errorf("a second node: %v", err)
	}
	first.Close()
	if err := first.Write("f.json", 1, 1); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("a write after Close: %v", err)
	}
	if again := open(t, path).NodeID(); again != first.NodeID() || again == open(t, t.TempDir()).NodeID() {
		t.Errorf("the ID %s is not stable and unique", again)
	}
}

func TestVersions(t *testing.T) {
	d := open(t, t.TempDir())
	var got string
	if stored, err := d.Read("f.json", 2, &got); stored != 0 || err != nil {
		t.Errorf("a missing file: %d, %v", stored, err)
	}
	if err := d.Write("f.json", 2, "new"); err != nil {
		t.Fatal(err)
	}
	if _, err := d.Read("f.json", 1, &got); !errors.Is(err, ErrNewerVersion) {
		t.Errorf("an older reader: %v", err)
	}
	if err := d.Write("f.json", 1, "old"); !errors.Is(err, ErrNewerVersion) {
		t.Errorf("an older writer: %v", err)
	}
	if stored, err := d.Read("f.json", 3, &got); stored != 2 || got != "new" || err != nil {
		t.Errorf("a newer reader: %d, %q, %v", stored, got, err)
	}
}

func TestADamagedIdentityIsReportedNotReplaced(t *testing.T) {
	path := t.TempDir()
	for _, content := range []string{"", "{}", `{"version":1,"data":[]}`, `{"version":1,"data":{"node_id":"x"}}`} {
		if err := os.WriteFile(filepath.Join(path, identityFile), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Open(path); !errors.Is(err, ErrDamaged) {
			t.Errorf("%q: %v", content, err)
		}
	}
}

func TestNamesStayInsideTheDirectory(t *testing.T) {
	d := open(t, filepath.Join(t.TempDir(), "d"))
	for _, name := range []string{"", ".", "..", "../f", "a/b", lockFile} {
		if err := d.Write(name, 1, 1); err == nil {
			t.Errorf("%q was written", name)
		}
	}
}
