package allowlist

import (
	"errors"
	"net/netip"
	"testing"
)

func ownIf(own bool, port uint16) Site {
	if !own {
		return Site{}
	}
	return Site{Interfaces: prefixes("10.1.2.3/24"), Gateway: port}
}

// These addresses are only classified. Nothing is dialled.
func TestWhoReachesWhat(t *testing.T) {
	site := Site{
		Interfaces: prefixes("127.0.0.1/8", "10.0.0.5/24", "172.17.0.1/16", "2a00:1:2:3::5/64"),
		Peers:      []netip.Addr{netip.MustParseAddr("10.0.1.6"), netip.MustParseAddr("45.1.1.1")},
		Closed:     []netip.AddrPort{netip.AddrPortFrom(netip.Addr{}, 7947), netip.MustParseAddrPort("127.0.0.1:40000"), netip.MustParseAddrPort("10.9.9.9:2375")},
		Containers: prefixes("127.0.0.1/8", "172.17.0.1/16"), Gateway: 8080, FirstInstancePort: 61000,
	}
	const anyone, known, listed, nobody = "anyone", "a known caller", "an exact entry", "nobody"
	for want, targets := range map[string][]string{
		anyone: {"45.2.2.2:443", "45.2.2.2:8080", "45.2.2.2:7947", "45.2.2.2:61000", "[2a00:9::1]:443", "[64:ff9b::2d02:202]:443", "172.32.0.1:80", "100.128.0.1:80"},
		known: {
			"127.0.0.1:9000", "127.9.9.9:9000", "[::1]:9000", "[::ffff:127.0.0.1]:9000", "10.0.0.5:60999", "172.17.0.1:9000",
			"10.7.7.7:80", "10.7.7.7:61000", "172.16.0.1:80", "192.168.1.1:80", "100.64.0.1:80", "198.18.0.1:80", "0.1.2.3:80", "240.0.0.1:80", "255.255.255.255:80",
			"[fd12::1]:80", "[fec0::1]:80", "[::a00:1]:80", "[64:ff9b::a00:1]:80", "[64:ff9b:1::1]:80", "[2002:a00:1::1]:80", "[2001::1]:80",
			"45.1.1.1:5432", "10.0.1.6:8080", "[2a00:1:2:3::1]:80",
		},
		listed: {"127.0.0.1:8080", "10.0.0.5:8080", "127.0.0.1:61000", "[::1]:65535", "10.0.1.6:62000", "45.1.1.1:62000", "169.254.1.1:80"},
		nobody: {
			"127.0.0.1:40000", "[::ffff:127.0.0.1]:40000", "127.0.0.2:40000", "10.0.0.5:40000", "172.17.0.2:8080",
			"127.0.0.1:7947", "10.0.1.6:7947", "10.9.9.9:2375", "0.0.0.0:9000",
		},
	} {
		for _, target := range targets {
			allows := func(text string, known bool) bool {
				list, err := Parse(text)
				if err != nil {
					t.Fatal(err)
				}
				return list.Check("hooks.example.com", netip.MustParseAddrPort(target), site, known) == nil
			}
			got := nobody
			switch {
			case allows("public", false):
				got = anyone
			case allows("public", true):
				got = known
			case allows("public,"+target, false):
				got = listed
			}
			if got != want {
				t.Errorf("%s is open to %s, want %s", target, got, want)
			}
			for _, wide := range []string{"any", "0.0.0.0/0,::/0", "public,hooks.example.com"} {
				if allowed := allows(wide, false); allowed != (want == anyone || want == known) {
					t.Errorf("%s is for %s, but whether %s allows it is %t", target, want, wide, allowed)
				}
			}
		}
	}
}

func TestCheck(t *testing.T) {
	for _, c := range []struct {
		list, host, target string
		own, allowed       bool
	}{
		{"any", "example.com", "192.0.2.1:443", false, true},
		{"any", "localhost", "127.0.0.1:9000", false, true},
		{"any", "localhost", "127.0.0.1:8080", true, false},
		{"any", "example.com", "169.254.169.254:80", false, false},
		{"any", "example.com", "[::ffff:169.254.1.1]:80", false, false},
		{"any", "example.com", "[64:ff9b::a9fe:101]:80", false, false},
		{"any", "example.com", "[fe80::1%eth0]:80", false, false},
		{"any", "example.com", "[fd00:ec2::254]:80", false, false},
		{"any", "example.com", "100.100.100.200:80", false, false},
		{"any", "example.com", "0.0.0.0:9000", false, false},
		{"any", "example.com", "[::]:9000", false, false},
		{"any", "example.com", "224.0.0.1:80", false, false},
		{"none", "example.com", "192.0.2.1:443", false, false},
		{"10.0.0.0/8", "a", "10.1.2.3:80", false, true},
		{"10.0.0.0/8", "a", "11.1.2.3:80", false, false},
		{"10.0.0.0/8", "a", "10.1.2.3:8080", true, false},
		{"0.0.0.0/0", "a", "169.254.1.1:80", false, false},
		{"169.254.7.0/24", "a", "169.254.7.1:80", false, true},
		{"any, 169.254.7.1", "a", "169.254.7.2:80", false, false},
		{"any,127.0.0.1:8080", "localhost", "127.0.0.1:8080", true, true},
		{"[::1]:8080", "localhost", "[::1]:8081", false, false},
		{"localhost:8080", "localhost", "127.0.0.1:8080", true, false},
		{"Hooks.example.com", "hooks.EXAMPLE.com.", "192.0.2.1:80", false, true},
		{"hooks.example.com", "hooks.example.com", "169.254.1.1:80", false, false},
		{"*.example.com:443", "a.b.example.com", "192.0.2.1:443", false, true},
		{"*.example.com:443", "a.example.com", "192.0.2.1:80", false, false},
		{"*.example.com", "badexample.com", "192.0.2.1:80", false, false},
	} {
		list, err := Parse(c.list)
		if err != nil {
			t.Fatal(err)
		}
		target := netip.MustParseAddrPort(c.target)
		if err := list.Check(c.host, target, ownIf(c.own, target.Port()), false); c.allowed != (err == nil) || err != nil && !errors.Is(err, ErrDenied) {
			t.Errorf("%+v: got %v", c, err)
		}
		if c.allowed && !list.MayAllow(c.host, target.Port()) {
			t.Errorf("%+v: it is refused before it is resolved", c)
		}
	}
}

func TestParseRefusesWhatItCannotMean(t *testing.T) {
	for _, text := range []string{"", "none,any", "http://example.com", "10.0.0.0/33", "10.0.0.256", "example.com:0", "example.com:http", "*", "a.*.com"} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
