package pluginclient

import (
	"os"
	"path/filepath"
	"testing"
)

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	same(t, os.WriteFile(path, []byte(content), 0o600), nil)
	return path
}

// This test calls only the checks that come before any use of the network.
func TestOnlyALocalLinkMayLackAToken(t *testing.T) {
	token := writeFile(t, "0123456789abcdef")
	for address, local := range map[string]bool{
		"127.0.0.2:1": true, "[::1]:1": true, "localhost:1": true, "unix:s": true,
		"0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false, "localhost.invalid:1": false,
	} {
		_, err := newLink(address, "", "")
		same(t, err == nil, local)
	}
	for cause, args := range map[string][3]string{
		"neither host:port":   {"http://127.0.0.1:1"},
		"needs a path":        {"unix:"},
		"at least 16":         {"unix:s", writeFile(t, "short")},
		"no PEM certificate":  {"unix:s", "", token},
		"the plug-in's token": {"unix:s", token + ".missing"},
	} {
		_, err := newLink(args[0], args[1], args[2])
		wantError(t, err, cause)
	}
}
