package samples

import (
	"os"
	"path/filepath"
	"testing"
)

func TestCounterMovesWithItsSnapshot(t *testing.T) {
	source, target := sample(t, "counter"), sample(t, "counter")
	call(source, "POST", "/", nil)
	call(source, "GET", "/any/path", nil)
	call(source, "GET", "/?peek", nil)
	call(source, "PUT", "/ballast?bytes=1000", nil)
	call(source, "PUT", "/ballast?bytes=24", nil)
	snapshot := call(source, "GET", snapshotPath, nil)
	if rec := call(target, "PUT", snapshotPath, snapshot.Body.Bytes()); snapshot.Code != 200 || rec.Code != 204 {
		t.Fatalf("snapshot %d, restore %d", snapshot.Code, rec.Code)
	}
	if rec := call(target, "GET", "/", nil); rec.Body.String() != "3\n" || rec.Header().Get("X-Ballast-Bytes") != "1024" {
		t.Errorf("got %q, %v", rec.Body, rec.Header())
	}
}

func TestCounterKeepsItsStateWhenItRefuses(t *testing.T) {
	c := sample(t, "counter")
	zero := call(c, "GET", snapshotPath, nil).Body.Bytes()
	call(c, "GET", "/", nil)
	refuses := func(status int, target string, body []byte) {
		t.Helper()
		if rec := call(c, "PUT", target, body); rec.Code != status || call(c, "GET", "/?peek", nil).Body.String() != "1\n" {
			t.Errorf("%s gave %d %q, or changed the count", target, rec.Code, rec.Body)
		}
	}
	file := filepath.Join(t.TempDir(), "fail")
	t.Setenv("COUNTER_FAIL_FILE", file)
	refuses(400, snapshotPath, zero[:4])
	refuses(400, snapshotPath, append([]byte{counterVersion + 1}, zero[1:]...))
	refuses(400, "/ballast?bytes=-1", nil)
	refuses(400, "/ballast?bytes=9999999999", nil)
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	refuses(500, snapshotPath, zero)
	t.Setenv("COUNTER_FAIL_FILE", "")
	t.Setenv("COUNTER_FAIL_RESTORE", "1")
	refuses(500, snapshotPath, zero)
}
