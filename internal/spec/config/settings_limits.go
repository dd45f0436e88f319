package config

import (
	"fmt"
	"net/netip"
	"strings"
	"time"
	"unicode"
)

// LimitsSettings bound what clients can make a Node hold, and believe.
type LimitsSettings struct {
	MaxConnections int
	ClientTimeout  time.Duration
	// MaxSpool is in bytes.
	MaxSpool       int64
	TrustedProxies []netip.Prefix
}

var limitsSettings = []setting{
	{"max_connections", "4096", "clients' connections, and requests in progress, on all client ports together; lowered, with a warning, to a quarter of the open-file limit",
		count(1, 1<<20, func(n *Node) *int { return &n.MaxConnections })},
	{"client_timeout", "30s", "wait for a client that has stopped sending its request or reading its reply",
		period(func(n *Node) *time.Duration { return &n.ClientTimeout })},
	{"max_spool", "16GiB", "disk space for request bodies of unknown length; they leave a quarter of the disk free, or 256 MiB if less",
		size(0, func(n *Node) *int64 { return &n.MaxSpool })},
	{"trusted_proxies", "", "addresses or ranges of the proxies whose forwarding headers are believed (default: none)",
		plain("ranges", parseRanges, func(n *Node) *[]netip.Prefix { return &n.TrustedProxies })},
}

// parseRanges reads addresses and ranges that are separated by commas or spaces.
func parseRanges(text string) (ranges []netip.Prefix, err error) {
	for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		prefix, err := netip.ParsePrefix(entry)
		if address, notOne := netip.ParseAddr(entry); notOne == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%.80q is not an address or a range; write one like 10.0.0.5, 10.0.0.0/8 or fd00::/8", entry)
		}
		if mapped := prefix.Masked().Addr(); mapped.Is4In6() {
			prefix = netip.PrefixFrom(mapped.Unmap(), prefix.Bits()-96)
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges, nil
}
