package adminapi

import "time"

// The routes of the replicated store. Both answer with a Store.
const (
	StorePath        = "/system/store"
	StoreRecoverPath = StorePath + "/recover"
)

// StoreCopies is how many nodes keep each group.
const StoreCopies = 3

// The states of a group.
const (
	// StoreRedundant means that the group would carry on without any one node.
	StoreRedundant = "redundant"
	// StoreExposed means that it works, but might not after the loss of a node.
	StoreExposed = "exposed"
	// StoreUnavailable means that it has no leader.
	StoreUnavailable = "unavailable"
)

// Store lists groups, and the nodes that gave no answer.
type Store struct {
	Groups   []StoreGroup `json:"groups"`
	Failures []string     `json:"failures,omitempty"`
}

// StoreGroup is what one node has accepted, wherever that is now. Nodes are given by name.
type StoreGroup struct {
	ID   string `json:"id"`
	Kind string `json:"kind"`
	Home string `json:"home"`
	// Leader is, in the answer to a recovery, the node whose copy is taken.
	Leader   string `json:"leader,omitempty"`
	LeaderID string `json:"leader_id,omitempty"`
	// Copies lists the nodes whose copies are sound and up to date.
	Copies  []string `json:"copies"`
	CopyIDs []string `json:"copy_ids"`
	State   string   `json:"state"`
	// Reason says why it is not redundant.
	Reason string `json:"reason,omitempty"`
	// Stranded means that it has no majority, until copies return or it is recovered.
	Stranded bool `json:"stranded,omitempty"`
	// Written is when the best copy last took a change.
	Written time.Time `json:"written,omitzero"`
}

// StoreRecovery asks to go on without the copies that cannot be reached.
type StoreRecovery struct {
	// Force must be set for anything to change.
	Force bool `json:"force"`
}
