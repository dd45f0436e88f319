package node

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/node/internal/door"
)

// filesPerClient allows for a call's connection to its instance or peer, and for
// the node's own files.
const filesPerClient = 4

// clientLimits keeps clients from using up the files that the node may open.
func clientLimits(cfg Config, log *zap.Logger) door.Limits {
	limits := door.Limits{
		MaxConnections: cfg.MaxConnections, MaxHeader: cfg.MaxHeader,
		ClientTimeout: cfg.ClientTimeout, HeaderTimeout: min(headerTimeout, cfg.ClientTimeout), IdleTimeout: idleTimeout,
	}
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil && files.Cur/filesPerClient < uint64(limits.MaxConnections) {
		limits.MaxConnections = int(files.Cur / filesPerClient)
		log.Warn("max_connections is lowered to fit the limit on open files; raise that with ulimit -n, or LimitNOFILE under systemd",
			zap.Int("max_connections", limits.MaxConnections), zap.Uint64("open_files", files.Cur))
	}
	return limits
}

// warnOfExposedSecrets does not refuse such a file: orchestrators mount secrets
// that way, in containers whose functions may all run elsewhere.
func warnOfExposedSecrets(cfg Config, log *zap.Logger) {
	for _, path := range []string{cfg.ClusterKeyFile, cfg.AdminTokenFile, cfg.TLSKeyFile, cfg.LearnerTokenFile, cfg.OpenFaaSCredentialsFile} {
		if path != "" && anyoneCanRead(path) {
			log.Warn("every user can read a file that holds a secret, and so can functions; run chmod o-r on it", zap.String("file", path))
		}
	}
}

func anyoneCanRead(path string) bool {
	path, err := filepath.EvalSymlinks(path)
	for right := fs.FileMode(0o004); err == nil; path, right = filepath.Dir(path), 0o001 {
		var info fs.FileInfo
		if info, err = os.Stat(path); err != nil || info.Mode()&right == 0 {
			break
		}
		if path == filepath.Dir(path) {
			return true
		}
	}
	return false
}
