// Package plugin makes a plug-in of any [scheduler.Policy]: a gRPC server of the
// policy API in proto/dunlin/learner/v1, for one node or many. Call [Listen], and
// then [Server.Serve].
//
// A policy is shown only what a scheduler could have made, and its choices are
// brought within the API's limits. If it panics, that node's session ends and the
// others go on. The server also answers the standard gRPC health check.
//
// An address is host:port or unix:PATH. The link is plain on a Unix socket or
// loopback unless TLS is configured. Anywhere else, both ends insist on TLS and
// a bearer token.
package plugin
