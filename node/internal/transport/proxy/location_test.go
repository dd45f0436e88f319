package proxy

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestPathsInRepliesAreTranslated(t *testing.T) {
	const same = ""
	type setting struct {
		url, target string
		header      http.Header
	}
	instance := setting{url: "http://127.0.0.1:9000", target: "/a"}
	bare := setting{url: instance.url, target: "?q"}
	based := setting{url: "http://backend/api", target: "/a"}
	secure := setting{url: "https://backend", target: "/a"}
	proxied := setting{instance.url, "/a", http.Header{hostHeader: {"shop.example, inner"}, protoHeader: {"https"}, prefixHeader: {"/shop"}}}
	atRoot := setting{instance.url, "/a", http.Header{prefixHeader: {"/"}}}
	for _, c := range []struct {
		setting
		name, given, want string
	}{
		{instance, "Location", "/items/", "/function/f/items/"},
		{instance, "Location", "/", "/function/f/"},
		{instance, "Location", "/a%2Fb//%zz?next=http://front/x#y", "/function/f/a%2Fb//%zz?next=http://front/x#y"},
		{instance, "Location", "http://FRONT/items/", "http://front/function/f/items/"},
		{instance, "Location", "http://front?x", "http://front/function/f?x"},
		{instance, "Location", "//front/items", "http://front/function/f/items"},
		{instance, "Location", "https://front/items", "https://front/function/f/items"},
		{instance, "Location", "http://127.0.0.1:9000/items/", "http://front/function/f/items/"},
		{instance, "Location", "/functions", "/function/f/functions"},
		{instance, "Location", "/function/f/items/", same},
		{instance, "Location", "/function/other", same},
		{instance, "Location", "http://front/async-function/other", same},
		{instance, "Location", "http://front:81/items", same},
		{instance, "Location", "http://front@elsewhere/items", same},
		{instance, "Location", "//elsewhere/items", same},
		{instance, "Location", "login", same},
		{instance, "Content-Location", "/items/1", "/function/f/items/1"},
		{instance, "X-Other", "/items", same},
		{bare, "Location", "login?next=/x", "/function/f/login?next=/x"},
		{bare, "Location", "login?at=12:00", "/function/f/login?at=12:00"},
		{bare, "Location", "?page=2", same},
		{bare, "Location", "app://callback", same},
		{bare, "Location", "mailto:a@example.com", same},
		{based, "Location", "/api/items/", "/function/f/items/"},
		{based, "Location", "http://backend/api", "http://front/function/f"},
		{based, "Location", "http://backend/apis", same},
		{based, "Location", "https://backend/api/items", same},
		{secure, "Location", "https://backend/items", "http://front/function/f/items"},
		{proxied, "Location", "http://front/items/", "https://shop.example/shop/items/"},
		{proxied, "Location", "https://shop.example/shop/items/", same},
		{atRoot, "Location", "/items/", same},
		{atRoot, "Location", "http://127.0.0.1:9000//elsewhere", "http://front//elsewhere"},
		{instance, "Set-Cookie", "a=1; path=/admin; HttpOnly", "a=1; path=/function/f/admin; HttpOnly"},
		{instance, "Set-Cookie", "path=/admin; Path=/", same},
		{instance, "Set-Cookie", "a=1; Path=/function/f", same},
	} {
		in := httptest.NewRequest(http.MethodGet, "http://front/function/f"+c.target, nil)
		in.Header = c.header
		q := must.Get(NewRequest(nil, in, Options{Target: c.target, Prefix: "/function/f", TrustedProxies: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}}))
		if c.want == same {
			c.want = c.given
		}
		if got := q.relocate(field{c.name, c.given}, poolFor(t, Config{URL: c.url})); got != c.want {
			t.Errorf("%s: %s from %v became %s, want %s", c.name, c.given, c.setting, got, c.want)
		}
		q.Close()
	}
}
