package proxy

import (
	"net/http"
	"net/netip"
	"testing"
)

func TestClientAddr(t *testing.T) {
	proxies := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	for _, c := range []struct {
		from string
		hops []string
		want string
	}{
		{"192.0.2.1:1", []string{"198.51.100.1"}, "192.0.2.1"},
		{"10.0.0.1:1", nil, "10.0.0.1"},
		{"[::ffff:10.0.0.1]:1", []string{"192.0.2.1"}, "192.0.2.1"},
		{"10.0.0.1:1", []string{"198.51.100.1, 192.0.2.1,10.0.0.2"}, "192.0.2.1"},
		{"10.0.0.1:1", []string{"198.51.100.1", "[2001:db8::1]:443", "10.0.0.2:80"}, "2001:db8::1"},
		{"10.0.0.1:1", []string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		{"10.0.0.1:1", []string{"192.0.2.1, unknown, 10.0.0.2"}, "10.0.0.2"},
		{"10.0.0.1:1", []string{"fe80::1%<b>"}, "fe80::1"},
	} {
		if got, _ := ClientAddr(&http.Request{RemoteAddr: c.from, Header: http.Header{forHeader: c.hops}}, proxies); got.String() != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
