// Package proxy relays calls from a net/http server to HTTP/1.1 upstreams, both
// function instances and peers. It writes and reads on the handler's goroutine,
// over connections of its own.
//
// It makes the gateway look to a function as an ordinary client and site would: bodies
// come with a length (spool.go), only trusted proxies say where a call came from
// (forwarding.go), and the paths in a reply lead back to the function (location.go).
//
// A handler uses it in this order:
//
//	req, err := proxy.NewRequest(w, r, options)
//	defer req.Close()            // also after an error
//	// wait for a slot under req.Context()
//	resp, err := pool.Send(req)  // again at another pool while req.Replayable()
//	// set the node's own headers on w
//	err = resp.Relay(w)          // or resp.Discard()
//
// After an error from NewRequest or Send, the handler writes the reply. After
// one from Relay it writes nothing: the client's reply has been visibly broken.
//
// The package sends a call again only when the upstream provably read none of
// it, whatever the method. The ResponseWriter must be the server's own or have
// an Unwrap method, and the server should use [ConnContext]. An HTTP/2 server
// also needs a WriteByteTimeout: a stream cannot be reset past a client that has
// stopped reading its whole connection.
package proxy
