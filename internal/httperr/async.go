package httperr

// The slugs of async calls.
const (
	StoreFull   = "store_full"  // 503
	Unreachable = "unreachable" // 503
	Expired     = "expired"     // 503
)
