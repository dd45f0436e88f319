package node_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/node"
)

func TestAProgramCanRunANode(t *testing.T) {
	if err := node.Run(t.Context(), node.Config{}, zap.NewNop()); err == nil || !strings.Contains(err.Error(), "LoadConfig") {
		t.Errorf("an empty Config got %v", err)
	}
	dir := t.TempDir()
	key := filepath.Join(dir, "cluster.key")
	if err := os.WriteFile(key, []byte(clusterkey.Generate().Encode()), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := node.LoadConfig(nil, []string{
		"DUNLIN_DATA_DIR=" + filepath.Join(dir, "data"), "DUNLIN_CLUSTER_KEY_FILE=" + key, "DUNLIN_CGROUPS=off", "DUNLIN_DOCKER=off",
		"DUNLIN_LISTEN=127.0.0.1:0", "DUNLIN_GOSSIP=127.0.0.1:0", "DUNLIN_RPC=127.0.0.1:0", "DUNLIN_UI=off",
	})
	if err != nil {
		t.Fatal(err)
	}
	ended, end := context.WithCancel(t.Context())
	end()
	if err := node.Run(ended, cfg, nil); err != nil {
		t.Errorf("the node did not start and drain: %v", err)
	}
}
