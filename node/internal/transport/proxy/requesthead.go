package proxy

import (
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// appendHead appends the request line and headers as p's upstream gets them.
func (q *Request) appendHead(b []byte, p *Pool) []byte {
	in := q.in
	b = append(b, in.Method...)
	b = append(b, ' ')
	target := q.opts.Target
	if p.cfg.Peer && q.opts.PeerTarget != "" {
		target = q.opts.PeerTarget
	}
	b = appendTarget(b, p.basePath, target)
	b = append(b, " HTTP/1.1\r\nHost: "...)
	b = append(b, q.hostFor(p)...)
	b = append(b, "\r\n"...)

	connection := in.Header["Connection"]
	for name, values := range in.Header {
		if q.copies(name, connection) {
			for _, value := range values {
				if name == "Origin" {
					value = q.originFor(value, p)
				}
				b = appendField(b, name, value)
			}
		}
	}
	for _, f := range q.extra {
		if f.value != "" && (p.cfg.Peer || !hasPrefix(f.name, peerPrefix)) {
			b = appendField(b, f.name, f.value)
		}
	}
	if q.opts.Stamper != nil && !p.cfg.Peer {
		b = q.opts.Stamper.AppendHeaders(b)
	}
	if !q.opts.FromPeer {
		b = q.appendForwarding(b)
	}
	if q.wantsUpgrade() {
		b = append(b, "Connection: Upgrade\r\n"...)
		for _, protocol := range in.Header["Upgrade"] {
			b = appendField(b, "Upgrade", protocol)
		}
	} else if q.wantsTrailers() {
		b = append(b, "Connection: TE\r\nTE: trailers\r\n"...)
	}
	if q.streamed && p.cfg.Peer {
		b = append(b, "Expect: 100-continue\r\n"...)
	}
	return append(q.appendFraming(b), "\r\n"...)
}

// hostFor returns the Host that p's upstream gets. A peer hears that there was none.
func (q *Request) hostFor(p *Pool) string {
	host := q.in.Host
	if !httpguts.ValidHostHeader(host) {
		host = ""
	}
	if p.cfg.Shared || host == "" && !p.cfg.Peer {
		return p.host
	}
	return host
}

// originFor keeps a same-origin WebSocket so for a server that gets its own Host, and
// compares the two.
func (q *Request) originFor(origin string, p *Pool) string {
	if _, host, _ := strings.Cut(origin, "://"); p.cfg.Shared && q.wantsUpgrade() && host != "" && strings.EqualFold(host, q.outermost(hostHeader)) {
		return p.scheme() + "://" + p.host
	}
	return origin
}

func appendTarget(b []byte, base, target string) []byte {
	noPath := target == "" || target[0] == '?'
	if !noPath {
		base, target = strings.TrimSuffix(base, "/"), strings.TrimPrefix(target, "/")
	}
	b = append(b, base...)
	if !noPath || base == "" {
		b = append(b, '/')
	}
	// HTTP/2 can carry a space, which would end an HTTP/1 target.
	const hex = "0123456789ABCDEF"
	for i := range len(target) {
		if c := target[i]; c <= ' ' || c == 0x7f {
			b = append(b, '%', hex[c>>4], hex[c&15])
		} else {
			b = append(b, c)
		}
	}
	return b
}

// copies reports whether the client's header of this name is passed on.
func (q *Request) copies(name string, connection []string) bool {
	switch {
	case hasPrefix(name, nodePrefix):
		if !q.copiesOwn(name) {
			return false
		}
	case name == "Host", sameName(name, "Content-Length"), sameName(name, "Transfer-Encoding"), name == "Expect", hopByHop(name, connection),
		isForwarding(name) && !q.copiesForwarding(name):
		return false
	}
	for _, f := range q.extra {
		if sameName(name, f.name) {
			return false
		}
	}
	return true
}

// copiesOwn is copies for a name that a function would take for one of the node's.
// What the node has read must be what the function sees, so another spelling is
// dropped, and Connection cannot take one away.
func (q *Request) copiesOwn(name string) bool {
	switch {
	case !strings.HasPrefix(name, nodePrefix), isMisspelt(name), name == deadlineHeader, name == contextHeader:
		return false
	case name == attemptHeader:
		return q.opts.FromPeer || q.patience.sending != nil
	}
	return !hasPrefix(name, peerPrefix) && !sameName(name, keyHeader)
}

func (q *Request) copiesTrailer(name string) bool {
	return httpguts.ValidHeaderFieldName(name) && httpguts.ValidTrailerHeader(name) &&
		!isForwarding(name) && !hasPrefix(name, nodePrefix) && q.copies(name, q.in.Header["Connection"])
}

func (q *Request) appendFraming(b []byte) []byte {
	in := q.in
	if q.chunked() {
		for name := range in.Trailer {
			if q.copiesTrailer(name) {
				b = appendField(b, "Trailer", name)
			}
		}
		return append(b, "Transfer-Encoding: chunked\r\n"...)
	}
	length := int64(len(q.held))
	if q.streamed {
		length = q.length
	}
	// Many servers refuse these methods without a length, even of nothing.
	if length > 0 || usuallyHasBody(in.Method) {
		b = append(b, "Content-Length: "...)
		b = append(strconv.AppendInt(b, length, 10), "\r\n"...)
	}
	return b
}

func usuallyHasBody(method string) bool {
	return method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch
}

func (q *Request) chunked() bool { return q.streamed && q.length < 0 }

// wantsTrailers reports whether the client has said that it takes them, and would get them.
func (q *Request) wantsTrailers() bool {
	return httpguts.HeaderValuesContainsToken(q.in.Header["Te"], "trailers") && q.in.ProtoAtLeast(1, 1) && q.patience.sending == nil
}

// wantsUpgrade reports whether the client asks for a tunnel that it may have.
// One to h2c would carry further requests past the node's admission and filters.
func (q *Request) wantsUpgrade() bool {
	protocols := q.in.Header["Upgrade"]
	return len(protocols) > 0 && !q.streamed && q.in.ProtoMajor == 1 && q.in.ProtoMinor >= 1 &&
		httpguts.HeaderValuesContainsToken(q.in.Header["Connection"], "upgrade") &&
		!httpguts.HeaderValuesContainsToken(protocols, "h2c")
}
