package proxy

import (
	"net"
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
	b = append(b, p.host...)
	b = append(b, "\r\n"...)

	connection := in.Header["Connection"]
	for name, values := range in.Header {
		if q.copies(name, connection) {
			for _, value := range values {
				b = appendField(b, name, value)
			}
		}
	}
	for _, f := range q.extra {
		if f.value != "" && (p.cfg.Peer || !hasPrefix(f.name, peerPrefix)) {
			b = appendField(b, f.name, f.value)
		}
	}
	if !q.opts.FromPeer {
		b = q.appendForwarding(b)
	}
	if q.wantsUpgrade() {
		b = append(b, "Connection: Upgrade\r\n"...)
		for _, protocol := range in.Header["Upgrade"] {
			b = appendField(b, "Upgrade", protocol)
		}
	}
	if q.streamed && p.cfg.Peer {
		b = append(b, "Expect: 100-continue\r\n"...)
	}
	return append(q.appendFraming(b), "\r\n"...)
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
		!q.opts.FromPeer && isForwarding(name):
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
	case !strings.HasPrefix(name, nodePrefix), strings.ContainsFunc(name, func(r rune) bool { return r != '-' && !isAlphanumeric(byte(r)) }):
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

// appendForwarding describes the client. Its address goes last in any chain it
// sent, which is the one place in X-Forwarded-For that a function can trust.
func (q *Request) appendForwarding(b []byte) []byte {
	if ip, _, err := net.SplitHostPort(q.in.RemoteAddr); err == nil {
		b = append(b, "X-Forwarded-For: "...)
		for _, earlier := range q.in.Header["X-Forwarded-For"] {
			b = append(appendValue(b, earlier), ", "...)
		}
		b = append(appendValue(b, ip), "\r\n"...)
	}
	if q.in.Host != "" {
		b = appendField(b, "X-Forwarded-Host", q.in.Host)
	}
	if q.in.TLS != nil {
		return append(b, "X-Forwarded-Proto: https\r\n"...)
	}
	return append(b, "X-Forwarded-Proto: http\r\n"...)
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
		length = in.ContentLength
	}
	// Many servers refuse these methods without a length, even of nothing.
	if length > 0 || in.Method == http.MethodPost || in.Method == http.MethodPut || in.Method == http.MethodPatch {
		b = append(b, "Content-Length: "...)
		b = append(strconv.AppendInt(b, length, 10), "\r\n"...)
	}
	return b
}

func (q *Request) chunked() bool {
	return q.streamed && (q.in.ContentLength < 0 || len(q.in.Trailer) > 0)
}

// wantsUpgrade reports whether the client asks for a tunnel that it may have.
// One to h2c would carry further requests past the node's admission and filters.
func (q *Request) wantsUpgrade() bool {
	protocols := q.in.Header["Upgrade"]
	return len(protocols) > 0 && !q.streamed && q.in.ProtoMajor == 1 && q.in.ProtoMinor >= 1 &&
		httpguts.HeaderValuesContainsToken(q.in.Header["Connection"], "upgrade") &&
		!httpguts.HeaderValuesContainsToken(protocols, "h2c")
}
