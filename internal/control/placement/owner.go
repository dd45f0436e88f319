package placement

import (
	"crypto/sha256"
	"encoding/binary"
)

// Owner returns the node that plans an app, or "" if there is none. It uses
// rendezvous hashing, so when a node joins or leaves only the apps that it
// gains or had change hands. Nodes of different versions must agree on the
// answer, so the hash can never change.
func Owner(app string, nodeIDs []string) string {
	prefix := append(binary.BigEndian.AppendUint64(nil, uint64(len(app))), app...)
	var owner string
	var best uint64
	for i, id := range nodeIDs {
		sum := sha256.Sum256(append(prefix, id...))
		if score := binary.BigEndian.Uint64(sum[:]); i == 0 || score > best || score == best && id < owner {
			owner, best = id, score
		}
	}
	return owner
}
