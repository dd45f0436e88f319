package adminapi

import "testing"

func TestDashboardLink(t *testing.T) {
	for _, c := range []struct {
		where             Dashboard
		node, token, want string
	}{
		{Dashboard{Address: "0.0.0.0:9080", Gateway: "10.0.0.5:8080"}, "http://edge:8080", "", "http://edge:9080/"},
		{Dashboard{Address: "10.0.0.5:9080", Gateway: "10.0.0.5:8080", TLS: true}, "https://edge:8080", "t", "https://edge:9080/#token=t"},
		{Dashboard{Address: "127.0.0.1:9080", Gateway: "0.0.0.0:8080"}, "http://edge:8080", "", "http://127.0.0.1:9080/"},
		{Dashboard{Address: "[::]:9080", Gateway: "[::]:8080"}, "http://[::1]:8080", "a b+&#", "http://[::1]:9080/#token=a+b%2B%26%23"},
	} {
		if got, err := c.where.Link(c.node, c.token); got != c.want || err != nil {
			t.Errorf("%+v gave %q and %v, want %q", c.where, got, err, c.want)
		}
	}
}
