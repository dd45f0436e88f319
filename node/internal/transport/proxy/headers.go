package proxy

import (
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	nodePrefix = "X-Dunlin-"
	peerPrefix = "X-Dunlin-Peer-"
	keyHeader  = "X-Dunlin-Key"
	// attemptHeader is the node's to set, on an async call.
	attemptHeader = "X-Dunlin-Attempt"
	// These two are the Stamper's.
	deadlineHeader, contextHeader = "X-Dunlin-Deadline", "X-Dunlin-Context"
)

// field is one header line, with its name in canonical form.
type field struct{ name, value string }

// hopByHop reports whether a header concerns only the connection it came over,
// given that message's Connection values.
func hopByHop(name string, connection []string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Http2-Settings":
		return true
	}
	return len(connection) > 0 && httpguts.HeaderValuesContainsToken(connection, name)
}

// hasPrefix matches a header name as a CGI-style function would see it, where
// case is lost and an underscore, a dot or other punctuation equals a dash.
func hasPrefix(name, prefix string) bool {
	if len(name) < len(prefix) {
		return false
	}
	for i := range len(prefix) {
		if a, b := name[i], prefix[i]; a|0x20 != b|0x20 && (b != '-' || isAlphanumeric(a)) {
			return false
		}
	}
	return true
}

func isAlphanumeric(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9' }

func sameName(a, b string) bool { return len(a) == len(b) && hasPrefix(a, b) }

// isMisspelt reports whether a name has other punctuation than dashes.
func isMisspelt(name string) bool {
	return strings.ContainsFunc(name, func(r rune) bool { return r != '-' && !isAlphanumeric(byte(r)) })
}

// appendValue appends a header value with control characters blanked, so that
// no value can start a line of its own.
func appendValue(b []byte, value string) []byte {
	start := len(b)
	b = append(b, value...)
	for i, c := range b[start:] {
		if c < ' ' && c != '\t' || c == 0x7f {
			b[start+i] = ' '
		}
	}
	return b
}

func appendField(b []byte, name, value string) []byte {
	b = append(b, name...)
	b = append(b, ": "...)
	b = appendValue(b, value)
	return append(b, "\r\n"...)
}

// trimSpace trims HTTP's optional white space.
func trimSpace(s string) string { return strings.Trim(s, " \t") }
