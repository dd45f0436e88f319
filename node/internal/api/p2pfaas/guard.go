package p2pfaas

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/node/internal/api/admin"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
)

// bodyTimeout is how long a guarded route waits for its body.
const bodyTimeout = 30 * time.Second

// deploying guards a route that always needs the admin token.
func (d *Dialect) deploying(serve route) http.Handler {
	return translated(d.Tokens.Guard(admin.AdminOnly, serve))
}

// changing guards a route that changes settings or resets something, and records each
// change. One that needed no token has no author.
func (d *Dialect) changing(serve route) http.Handler {
	return d.teaching(func(w http.ResponseWriter, r *http.Request) error {
		err := serve(w, r)
		if err == nil {
			d.Journal.By(scope.Author(r.Context())).Record("", "", "p2pfaas", "a change was made by %s", r.Pattern)
		}
		return err
	})
}

// teaching guards a route that changes what has been learned, whatever its method.
func (d *Dialect) teaching(serve route) http.Handler {
	strict, open := d.deploying(serve), translated(admin.GuardOpen(serve))
	if d.Config.P2POpen {
		return open
	}
	if !isLoopback(d.Config.Listen) {
		return strict
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case d.Shared():
			strict.ServeHTTP(w, r)
		case !isDomain(r.Host):
			open.ServeHTTP(w, r)
		case r.Header.Get("Authorization") != "":
			strict.ServeHTTP(w, r)
		default:
			message := fmt.Sprintf("a request for %.80q needs the admin token; one for the node's loopback address does not", r.Host)
			(&fault{http.StatusUnauthorized, codeGeneral, message}).write(w)
		}
	})
}

func isLoopback(listen string) bool {
	address, err := net.ResolveTCPAddr("tcp", listen)
	return err == nil && address.IP.IsLoopback()
}

// isDomain reports whether a Host header holds a name that a stranger could point
// at loopback. A browser does not reveal itself in every request to such a name.
func isDomain(host string) bool {
	host = (&url.URL{Host: host}).Hostname()
	_, err := netip.ParseAddr(host)
	return err != nil && strings.Contains(host, ".")
}

// translated writes the guard's refusals in the dialect.
func translated(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout)) // Only a test's writer has none.
		}
		c := &catcher{ResponseWriter: w}
		next.ServeHTTP(c, r)
		if f := c.caught(); f != nil {
			f.write(w)
		}
	})
}
