// Package plugin owns both ends of the gRPC policy API in
// proto/dunlin/learner/v1.
//
// A [Client] asks a plug-in on behalf of one node. Whatever the plug-in does,
// each question ends within the timeout, with a choice that is safe to apply or
// with an error; the caller then decides by other means.
//
// A [Server] makes a plug-in of any [scheduler.Policy], for one node or many.
//
// [Check] tests whether a plug-in keeps to the API.
//
// An address is host:port or unix:PATH. The link is plain on a Unix socket or
// loopback unless TLS is configured. Anywhere else, both ends insist on TLS and
// a bearer token.
package plugin
