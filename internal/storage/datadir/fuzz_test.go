package datadir

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"", "null", `{"version":1,"data":["a"]}`, `{"version":2,"data":{}}`, `{"version":1,"data":[1]}`, `{"version":-1`} {
		f.Add([]byte(seed))
	}
	dir, err := Open(f.TempDir())
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { dir.Close() })
	path := filepath.Join(dir.Path(), "list.json")
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		var list, again []string
		switch _, err := dir.Read("list.json", 1, &list); {
		case errors.Is(err, ErrNewerVersion):
			err = dir.Write("list.json", 1, list)
			if after, _ := os.ReadFile(path); err == nil || !bytes.Equal(after, data) {
				t.Fatal("a newer file was overwritten")
			}
		case err == nil:
			err = dir.Write("list.json", 1, list)
			if _, readErr := dir.Read("list.json", 1, &again); errors.Join(err, readErr) != nil || !slices.Equal(list, again) {
				t.Fatalf("%q comes back as %q: %v, %v", list, again, err, readErr)
			}
		case !errors.Is(err, ErrDamaged):
			t.Fatalf("it is neither damaged nor newer: %v", err)
		}
	})
}
