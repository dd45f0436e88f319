package plugin

import "github.com/dunlin-faas/dunlin/internal/pluginclient"

// These names serve callers that do not import pluginclient yet.
type (
	// Client is [pluginclient.Client].
	Client = pluginclient.Client
	// ClientConfig is [pluginclient.Config].
	ClientConfig = pluginclient.Config
	// Query is [pluginclient.Query].
	Query = pluginclient.Query
)

// So do these.
var (
	Dial       = pluginclient.Dial
	ErrLate    = pluginclient.ErrLate
	ErrInvalid = pluginclient.ErrInvalid
)
