package adminapi

import (
	"context"
	"io"
	"net/http"
)

const (
	// ClusterKeysPath lists a NodeKeys for each live node.
	ClusterKeysPath = "/system/cluster-keys"
	// BackupPath sends the node's data directory, as a gzipped tar archive.
	BackupPath = "/system/backup"
)

// NodeKeys names, by fingerprint, the cluster keys that a node holds.
type NodeKeys struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// InUse is empty if the node did not answer.
	InUse string `json:"in_use"`
	// Accepted are its other keys.
	Accepted []string `json:"accepted"`
	// Problem is why it did not answer, or cannot follow its key file.
	Problem string `json:"problem,omitempty"`
}

// Backup returns the node's backup as it arrives, for the caller to close.
func (c Client) Backup(ctx context.Context) (io.ReadCloser, error) {
	return c.open(ctx, http.MethodGet, BackupPath, nil)
}
