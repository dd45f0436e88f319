package clusterkey

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzLoad(f *testing.F) {
	const key = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
	for _, seed := range []string{"", key, "\ufeff" + key + "\r\n", key[:20] + "\n" + key[20:], key[4:], key + "!", key + "\n" + key} {
		f.Add(seed)
	}
	path := filepath.Join(f.TempDir(), "key")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		loaded, err := Load(path)
		if err != nil {
			if strings.Contains(err.Error(), key[8:16]) {
				t.Fatalf("the error quotes the key: %v", err)
			}
			return
		}
		if again, err := Parse(loaded.Encode()); err != nil || again.Fingerprint() != loaded.Fingerprint() {
			t.Fatalf("written out, it is another key: %v", err)
		}
	})
}
