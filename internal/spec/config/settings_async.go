package config

import (
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/allowlist"
	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// AsyncSettings are part of a Node.
type AsyncSettings struct {
	AsyncMaxCalls int
	// These are in bytes.
	AsyncMaxStore, AsyncMaxResults, AsyncMaxBody int64

	AsyncConcurrency, AsyncAttempts, AsyncCallbackAttempts  int
	AsyncBackoff, AsyncMaxAge, AsyncResultTTL, AsyncDeadTTL time.Duration
	AsyncCallbacks                                          allowlist.List
	AsyncAcceptAlone                                        bool
}

var asyncSettings = []setting{
	{"async_max_calls", "100000", "async calls that may be unfinished, dead or awaiting a callback; as many results are kept besides",
		count(1, 1<<24, func(n *Node) *int { return &n.AsyncMaxCalls })},
	{"async_max_store", "1GiB", "space for those calls",
		size(4<<10, func(n *Node) *int64 { return &n.AsyncMaxStore })},
	{"async_max_results", "256MiB", "space for the results of async calls; when it is full, new calls are refused",
		size(4<<10, func(n *Node) *int64 { return &n.AsyncMaxResults })},
	{"async_max_body", "16MiB", "largest body of an async call, and of its result; up to 256MiB",
		plain("size", yamlfile.SizeBetween[int64](1, 256<<20), func(n *Node) *int64 { return &n.AsyncMaxBody })},
	{"async_concurrency", "512", "async calls being delivered at once, at most",
		count(1, 1<<16, func(n *Node) *int { return &n.AsyncConcurrency })},
	{"async_attempts", "5", "failed deliveries after which an async call is a dead letter",
		count(1, 1000, func(n *Node) *int { return &n.AsyncAttempts })},
	{"async_callback_attempts", "10", "tries at posting a result to its X-Callback-Url",
		count(1, 1000, func(n *Node) *int { return &n.AsyncCallbackAttempts })},
	{"async_backoff", "1s", "wait after a failed delivery or callback; it doubles, up to five minutes",
		period(func(n *Node) *time.Duration { return &n.AsyncBackoff })},
	{"async_max_age", "24h", "wait after which an undelivered async call is a dead letter",
		period(func(n *Node) *time.Duration { return &n.AsyncMaxAge })},
	{"async_result_ttl", "1h", "how long the result of an async call is kept",
		period(func(n *Node) *time.Duration { return &n.AsyncResultTTL })},
	{"async_dead_ttl", "336h", "how long a dead letter is kept",
		period(func(n *Node) *time.Duration { return &n.AsyncDeadTTL })},
	{"async_callbacks", "public", "where results may be posted: public (private addresses only for callers with a key), any, none, or networks, addresses and names, as a list or with commas",
		plain("targets", allowlist.Parse, func(n *Node) *allowlist.List { return &n.AsyncCallbacks })},
	{"async_accept_alone", "false", "accept async calls on this node's disk alone while no majority of their copies can be reached",
		plain("bool", yamlfile.ParseBool, func(n *Node) *bool { return &n.AsyncAcceptAlone })},
}
