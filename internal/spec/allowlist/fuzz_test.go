package allowlist

import (
	"net/netip"
	"slices"
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"any", "public", "none", "any,none", "10.0.0.0/8 *.example.com:443", "[::ffff:10.0.0.5]:9000", "0.0.0.0/0,::/0", "a..b", ":0"} {
		f.Add(seed, "hooks.example.com", []byte{10, 0, 0, 5}, uint16(443))
	}
	f.Fuzz(func(t *testing.T, text, host string, raw []byte, port uint16) {
		list, err := Parse(text)
		address, ok := netip.AddrFromSlice(raw)
		if err != nil || !ok {
			return
		}
		target := netip.AddrPortFrom(address, port)
		allowed := list.Check(host, target, Site{}, true) == nil
		if allowed && !list.MayAllow(host, port) || !allowed && list.Check(host, target, Site{}, false) == nil {
			t.Fatalf("the answers for %s at %s disagree", host, target)
		}
		if mapped := netip.AddrPortFrom(netip.AddrFrom16(address.As16()), port); allowed != (list.Check(host, mapped, Site{}, true) == nil) {
			t.Fatalf("%s is judged differently as %s", target, mapped)
		}
		for _, guarded := range special {
			named := slices.ContainsFunc(list.rules, func(r rule) bool { return guarded.Contains(r.prefix.Addr()) })
			if !named && list.Check(host, netip.AddrPortFrom(guarded.Addr(), port), Site{}, true) == nil {
				t.Fatalf("%s is allowed, though no rule lies inside it", guarded)
			}
		}
	})
}
