// Package allowlist decides where a node may connect at a client's request. It
// looks up no names and opens no connections: the caller asks it about the
// address that it is about to dial.
package allowlist

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// ErrDenied is in every refusal.
var ErrDenied = errors.New("not allowed")

// List is a set of targets. The zero value allows none.
type List struct{ rules []rule }

// A rule has a prefix or a name pattern, and perhaps a port.
type rule struct {
	prefix netip.Prefix
	name   string // "*", "*.example.com" or "example.com"
	port   uint16
	// public leaves private addresses to known callers.
	public bool
}

// special holds the addresses that only a rule inside their own range opens.
var special = prefixes(
	"169.254.0.0/16", "fe80::/10",
	// Clouds' metadata services outside those two.
	"fd00:ec2::/32", "fd20:ce::254/128", "100.100.100.200/32", "168.63.129.16/32",
)

// nat64 addresses lead to the IPv4 address in their last four bytes.
var nat64 = netip.MustParsePrefix("64:ff9b::/96")

var nameForm = regexp.MustCompile(`^(\*\.)?([a-z0-9_-]+\.)*[a-z0-9_-]*[a-z][a-z0-9_-]*$`)

// Parse reads entries separated by commas or spaces: public, any, none, a network, or
// an address, name or *.name with an optional port.
func Parse(text string) (List, error) {
	entries := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(entries) == 0 || len(entries) > 1 && slices.Contains(entries, "none") {
		return List{}, errors.New("give none alone, or public, any, or a list such as 10.0.0.0/8,hooks.example.com:443")
	}
	var list List
	for _, entry := range entries {
		if entry == "none" {
			continue
		}
		r, ok := parseRule(entry)
		if !ok {
			return List{}, fmt.Errorf("%.80q is not a network, address or host name; write one like 10.0.0.0/8, 10.0.0.5:9000 or *.example.com", entry)
		}
		list.rules = append(list.rules, r)
	}
	return list, nil
}

func parseRule(entry string) (r rule, ok bool) {
	if entry == "any" || entry == "public" {
		return rule{name: "*", public: entry == "public"}, true
	}
	if prefix, err := netip.ParsePrefix(entry); err == nil {
		return rule{prefix: prefix.Masked()}, true
	}
	if host, port, err := net.SplitHostPort(entry); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return r, false
		}
		entry, r.port = host, uint16(number)
	}
	if address, err := netip.ParseAddr(entry); err == nil {
		address = plain(address)
		r.prefix = netip.PrefixFrom(address, address.BitLen())
		return r, true
	}
	r.name = strings.TrimSuffix(entry, ".")
	return r, nameForm.MatchString(r.name)
}

// plain returns the one spelling of an address that has several.
func plain(address netip.Addr) netip.Addr {
	address = address.Unmap().WithZone("")
	if nat64.Contains(address) {
		return netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return address
}

func (r rule) hasPort(port uint16) bool { return r.port == 0 || r.port == port }

func (r rule) hasName(host string) bool {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	suffix, wild := strings.CutPrefix(r.name, "*")
	return wild && strings.HasSuffix(host, suffix) || r.name != "" && r.name == host
}

// MayAllow reports whether a name could pass Check, whatever it resolves to.
func (l List) MayAllow(host string, port uint16) bool {
	return slices.ContainsFunc(l.rules, func(r rule) bool { return r.hasPort(port) && (r.prefix.IsValid() || r.hasName(host)) })
}

// Check returns nil if the target, to which host resolved, may be dialled. known says
// that the caller who asks for it has proved who it is.
func (l List) Check(host string, target netip.AddrPort, site Site, known bool) error {
	deny := func(reason string) error { return fmt.Errorf("%s is %w: %s", target, ErrDenied, reason) }
	address := plain(target.Addr())
	if address.IsUnspecified() || address.IsMulticast() {
		return deny("it is not the address of one machine")
	}
	is := site.standingOf(address, target.Port())
	if is == closed {
		return deny("it is an instance, or one of a node's own ports")
	}
	guarded := slices.IndexFunc(special, func(p netip.Prefix) bool { return p.Contains(address) })
	reason := "it is not on the list in async_callbacks"
	for _, r := range l.rules {
		byAddress := r.prefix.Contains(address)
		exact := byAddress && r.port != 0
		switch {
		case !r.hasPort(target.Port()), !byAddress && !r.hasName(host):
		case is == gateway && !exact:
			reason = "it is one of the node's own ports; an operator can list the address and port in async_callbacks"
		case is == instancePort && !exact:
			reason = "nodes give such ports to instances; an operator can list the address and port in async_callbacks"
		case guarded >= 0 && (!byAddress || r.prefix.Bits() < special[guarded].Bits()):
			reason = "it is a link-local or metadata address; an operator can list it in async_callbacks"
		case is == private && r.public && !known:
			reason = "it is a private address; call with a tenant's API key, or have an operator list it in async_callbacks"
		default:
			return nil
		}
	}
	return deny(reason)
}
