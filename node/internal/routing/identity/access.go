package identity

import (
	"context"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
)

// Barred has a bit for each [config.Access] that a caller does not have. Its zero value
// is for a call that has been let in already, by a peer or when it was stored. Async
// calls keep it on disk.
type Barred uint8

const (
	lacksKey Barred = 1 << config.AccessKey
	outsider Barred = 1 << config.AccessInternal
)

// Origin is the way by which a call has reached the node.
type Origin uint8

const (
	// Outside is any port that clients use.
	Outside Origin = iota
	// Machine is the port of DUNLIN_GATEWAY_URL, which any local process can reach.
	Machine
	// Function is that whole URL, which only functions are told.
	Function
)

type originKey struct{}

// WithOrigin returns the context for a request that has come that way.
func WithOrigin(ctx context.Context, o Origin) context.Context {
	return context.WithValue(ctx, originKey{}, o)
}

// OriginOf is Outside unless [WithOrigin] says otherwise.
func OriginOf(ctx context.Context) Origin {
	o, _ := ctx.Value(originKey{}).(Origin)
	return o
}

// Via adds what the call's origin shows. Many a function echoes its headers, so the
// context of one that runs here opens nothing from outside.
func (c *Caller) Via(o Origin) {
	if o != Outside {
		c.Barred &^= c.byContext
		c.keyless = c.keyless && c.byContext&lacksKey == 0
	}
	if o == Function {
		c.Barred &^= outsider
	}
}

// Keyed reports whether the caller has an API key, or has inherited what one proved.
// Being let in, which clears Barred, does not change that.
func (c *Caller) Keyed() bool { return !c.keyless }

// Sees reports whether the caller may know of a function with that access.
func (c *Caller) Sees(access config.Access) bool {
	return access < config.AccessInternal || c.Barred&outsider == 0
}

// Check refuses a call to a function that the caller sees.
func (c *Caller) Check(function string, access config.Access) error {
	switch {
	case access == config.AccessKey && c.Barred&lacksKey != 0:
		return httperr.New(httperr.Unauthorized, "function %s needs a tenant's API key in %s", function, keyHeader)
	case len(c.functions) > 0 && !scope.Match(c.functions, function):
		return httperr.New(httperr.Forbidden, "the key in %s is not for function %.70q", keyHeader, function)
	}
	return nil
}
