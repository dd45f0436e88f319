package allowlist

import (
	"errors"
	"net/netip"
	"testing"
)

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
		if err := list.Check(c.host, target, c.own); c.allowed != (err == nil) || err != nil && !errors.Is(err, ErrDenied) {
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
