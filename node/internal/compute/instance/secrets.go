package instance

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
)

// secretsVar names the folder of a function's secrets. It is unset if it has none.
const secretsVar = "DUNLIN_SECRETS_DIR"

// secretStore keeps secrets as files in a place that other users may write to, so
// its folders have names that cannot be guessed, and it trusts only those it owns.
type secretStore struct {
	base, prefix string
	// processRoot goes when the node does. Containers' folders lie beside it, since
	// they have to outlive the node with their containers.
	processRoot string
}

func openSecrets(key, fallback string) *secretStore {
	s := &secretStore{base: secretsBase(fallback), prefix: "dunlin-" + key}
	for _, dir := range s.find("-p-") {
		_ = os.RemoveAll(dir) // It stays private, and the next start tries again.
	}
	s.processRoot = filepath.Join(s.base, s.prefix+"-p-"+rand.Text())
	return s
}

// secretsBase prefers memory, from which nothing reaches a disk or its backups.
func secretsBase(fallback string) string {
	const mayWrite = 2
	for _, dir := range []string{"/dev/shm", "/run", os.Getenv("XDG_RUNTIME_DIR")} {
		if filepath.IsAbs(dir) && syscall.Access(dir, mayWrite) == nil {
			return dir
		}
	}
	// Root's functions run as a user who may not enter the node's own folders.
	if abs, err := filepath.Abs(fallback); err == nil && fallback != "" && os.Geteuid() != 0 {
		return abs
	}
	return os.TempDir()
}

// find lists this node's folders whose names go on with kind.
func (s *secretStore) find(kind string) []string {
	var dirs []string
	entries, _ := os.ReadDir(s.base) // A folder not yet made holds none.
	for _, entry := range entries {
		if dir := filepath.Join(s.base, entry.Name()); strings.HasPrefix(entry.Name(), s.prefix+kind) && isOwnFolder(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func isOwnFolder(path string) bool {
	info, err := os.Lstat(path)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.IsDir() && int(stat.Uid) == os.Geteuid()
}

func checkSecretNames(secrets map[string][]byte) error {
	for name := range secrets {
		if name == "" || name == "." || name == ".." || len(name) > 255 || strings.ContainsAny(name, "/\x00") {
			return fmt.Errorf("the secret %q needs a name that can be a file's: up to 255 bytes, without /", name)
		}
	}
	return nil
}

// forProcess returns a new folder that only user can read.
func (s *secretStore) forProcess(secrets map[string][]byte, user string) (string, error) {
	uid, gid, err := process.Owner(user)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(s.processRoot, 0o700); err != nil {
		return "", err
	}
	if !isOwnFolder(s.processRoot) {
		return "", fmt.Errorf("the folder %s belongs to someone else: remove it", s.processRoot)
	}
	dir := filepath.Join(s.processRoot, rand.Text())
	if err = errors.Join(os.Chmod(s.processRoot, 0o711), os.Mkdir(dir, 0o700)); err == nil {
		// The folder changes hands last, so its new owner cannot redirect the writing.
		err = errors.Join(writeSecrets(dir, secrets, 0o400, uid, gid), os.Chown(dir, uid, gid))
	}
	if err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return dir, nil
}

func containerKind(instanceID string) string { return "-c-" + digest(instanceID) + "-" }

// forContainer returns a folder to mount, which any user can read but only the node's
// can reach, and the private one around it. The instance's earlier folder is kept if
// it has the same secrets, so that a container which has it mounted can be adopted.
func (s *secretStore) forContainer(instanceID string, secrets map[string][]byte) (dir, outer string, err error) {
	for _, old := range s.find(containerKind(instanceID)) {
		if outer == "" && holds(filepath.Join(old, "secrets"), secrets) {
			outer = old
		} else if err := os.RemoveAll(old); err != nil {
			return "", "", err
		}
	}
	if outer != "" {
		return filepath.Join(outer, "secrets"), outer, nil
	}
	outer = filepath.Join(s.base, s.prefix+containerKind(instanceID)+rand.Text())
	dir = filepath.Join(outer, "secrets")
	if err = os.MkdirAll(dir, 0o700); err == nil {
		err = errors.Join(os.Chmod(dir, 0o755), writeSecrets(dir, secrets, 0o444, -1, -1))
	}
	if err != nil {
		return "", "", errors.Join(err, os.RemoveAll(outer))
	}
	return dir, outer, nil
}

func holds(dir string, secrets map[string][]byte) bool {
	for name, want := range secrets {
		if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !slices.Equal(got, want) {
			return false
		}
	}
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == len(secrets)
}

func writeSecrets(dir string, secrets map[string][]byte, mode os.FileMode, uid, gid int) error {
	for name, value := range secrets {
		file := filepath.Join(dir, name)
		if err := os.WriteFile(file, value, 0o600); err != nil {
			return err
		}
		if err := errors.Join(os.Chmod(file, mode), os.Chown(file, uid, gid)); err != nil {
			return err
		}
	}
	return nil
}

// sweep removes the containers' folders, except those of the wanted instances.
func (s *secretStore) sweep(wanted []string) (err error) {
	for _, dir := range s.find("-c-") {
		if !slices.ContainsFunc(wanted, func(id string) bool { return strings.Contains(dir, containerKind(id)) }) {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
}

func (s *secretStore) close() error { return os.RemoveAll(s.processRoot) }
