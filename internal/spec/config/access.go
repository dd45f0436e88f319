package config

import (
	"fmt"
	"slices"
)

// Access says who may call a function. Where nodes disagree, the higher value holds.
type Access uint8

const (
	// AccessPublic is for anyone who reaches a gateway.
	AccessPublic Access = iota
	// AccessKey needs a tenant's API key.
	AccessKey
	// AccessInternal is for other functions. To everyone else the function does not exist.
	AccessInternal
)

var accessNames = []string{"public", "key", "internal"}

// ParseAccess reads the value of a function's access.
func ParseAccess(text string) (Access, error) {
	at := slices.Index(accessNames, text)
	if at < 0 {
		return AccessInternal, fmt.Errorf("unknown access %.80q; choose from public, key, internal", text)
	}
	return Access(at), nil
}

func (a Access) String() string { return accessNames[min(a, AccessInternal)] }

// MarshalText implements encoding.TextMarshaler.
func (a Access) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Access) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAccess(string(text))
	return err
}
