package node

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/adminapi"
	"github.com/dunlin-faas/dunlin/internal/datadir"
	"github.com/dunlin-faas/dunlin/node/internal/jobs"
	"github.com/dunlin-faas/dunlin/node/internal/keyring"
)

// adminTokens returns those that are valid now, the one of the key in use first.
func (n *node) adminTokens() (tokens []string) {
	if n.config.AdminToken != "" {
		return []string{n.config.AdminToken}
	}
	for _, key := range n.key.Accepted() {
		tokens = append(tokens, key.AdminToken())
	}
	return tokens
}

func (n *node) openKeys() error {
	n.keys.Register(n.rpc.Registrar())
	n.onJoin(func() error {
		stop, err := n.keys.Follow(keyring.Options{Dir: n.dir, Apps: n.apps, SetGossipKeys: n.cluster.SetKeys, Log: n.log})
		if err != nil {
			return err
		}
		n.onStop(stop)
		n.admin.AddClusterKeys(func(ctx context.Context) []adminapi.NodeKeys {
			return n.keys.Survey(ctx, append(n.cluster.Peers(), n.cluster.Self()))
		})
		return nil
	})
	return nil
}

// openBackup draws on each service of the rpc port that keeps a database.
func (n *node) openBackup() error {
	n.onJoin(func() error {
		var stores []datadir.Store
		for _, service := range n.rpc.Services() {
			if store, ok := service.(datadir.Store); ok {
				stores = append(stores, store)
			}
		}
		n.admin.AddBackup(func(w io.Writer) error { return n.dir.Backup(w, stores...) })
		return nil
	})
	return nil
}

// checkDatabases runs before any is opened, so that a refusal changes nothing.
func (n *node) checkDatabases() error {
	return errors.Join(
		datadir.CheckDatabase(filepath.Join(n.dir.Path(), "catalogue.db"), "move it aside, and the node will copy the catalogue from its peers"),
		datadir.CheckDatabase(filepath.Join(n.dir.Path(), "async.db"), "move it aside to start without its calls"),
		jobs.CheckStore(n.dir.Path()),
	)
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
