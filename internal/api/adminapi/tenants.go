package adminapi

import "time"

// The routes of fair share.
const (
	// TenantsPath lists with GET. PUT and DELETE on /PROJECT or /PROJECT/USER declare
	// and remove.
	TenantsPath = "/system/tenants"
	// KeysPath lists API keys with GET and makes one with POST. DELETE on /ID revokes it.
	KeysPath = "/system/tenant-keys"
	// SharesPath gives Shares.
	SharesPath = "/system/shares"
)

// Tenant is a declared project, or user of one.
type Tenant struct {
	Name string `json:"name,omitempty"`
	// Share is 0 for the default.
	Share float64 `json:"share"`
}

// Key is an API key.
type Key struct {
	ID      string    `json:"id,omitempty"`
	Tenant  string    `json:"tenant"`
	Created time.Time `json:"created,omitzero"`
	// Functions are patterns for the names that it may call. Without any it may call all.
	Functions []string `json:"functions,omitempty"`
	// Secret is given once, when the key is made.
	Secret string `json:"key,omitempty"`
}

// Shares is what tenants have lately used in the whole cluster, heaviest first.
type Shares struct {
	Order    string     `json:"order"`
	WindowMS int64      `json:"window_ms"`
	Tenants  []Standing `json:"tenants"`
	// Silent names the nodes that did not answer. Their last reports are used.
	Silent []string `json:"silent,omitempty"`
}

// Standing is one tenant's decayed usage and rank.
type Standing struct {
	Tenant       string  `json:"tenant"`
	ProjectShare float64 `json:"project_share"`
	UserShare    float64 `json:"user_share"`
	// Entitled is its part of the cluster if the tenants that have usage all want
	// more. Used is its part of all Cost.
	Entitled float64 `json:"entitled"`
	Used     float64 `json:"used"`

	SlotSeconds     float64 `json:"slot_seconds"`
	CoreSeconds     float64 `json:"core_seconds"`
	MegabyteSeconds float64 `json:"megabyte_seconds"`
	Cost            float64 `json:"cost"`

	// These are Synergy's, whatever the order.
	CoresFactor  float64 `json:"cores_factor"`
	MemoryFactor float64 `json:"memory_factor"`
	Priority     int64   `json:"priority"`
}
