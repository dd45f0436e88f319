package node

import (
	"io/fs"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/sys/reread"
	"github.com/dunlin-faas/dunlin/node/internal/service/keyring"
)

// adminTokens returns those that are valid now, the one of the key in use first.
func (n *node) adminTokens() (tokens []string) {
	if n.config.AdminToken != "" {
		return []string{n.adminToken.Get()}
	}
	for _, key := range n.key.Accepted() {
		tokens = append(tokens, key.AdminToken())
	}
	return tokens
}

func (n *node) openKeys() error {
	file := n.config.AdminTokenFile
	n.adminToken = reread.New(n.config.AdminToken, func() (string, error) { return config.ReadToken(file) }, n.log, file)
	n.keys.Register(n.rpc.Registrar())
	n.onJoin(func() error {
		stop, err := n.keys.Follow(keyring.Options{Dir: n.dir, Catalogue: n.catalogue.Catalogue, SetGossipKeys: n.cluster.SetKeys, Log: n.log})
		if err == nil {
			n.onStop(stop)
		}
		return err
	})
	return nil
}

// warnOfExposedSecrets does not refuse such a file: orchestrators mount secrets
// that way, in containers whose functions may all run elsewhere.
func warnOfExposedSecrets(cfg config.Node, log *zap.Logger) {
	for _, path := range cfg.SecretFiles() {
		if anyoneCanRead(path) {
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
