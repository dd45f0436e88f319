package adminapi

import "time"

// TokensPath lists scoped tokens with GET, and makes one with POST. DELETE on /NAME
// revokes it.
const TokensPath = "/system/tokens"

// Token is a credential for the admin routes that allows less than the admin token.
// It has Apps, or is ReadOnly, or both.
type Token struct {
	Name string `json:"name"`
	// Apps are patterns for the names of apps, in which * stands for any text.
	Apps     []string `json:"apps,omitempty"`
	ReadOnly bool     `json:"read_only,omitempty"`
	// Expires is left out for one that lasts until it is removed.
	Expires time.Time `json:"expires,omitzero"`
	Created time.Time `json:"created,omitzero"`
	// Secret is given once, when the token is made.
	Secret string `json:"token,omitempty"`
}
