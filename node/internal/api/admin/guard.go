package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
)

// Tokens returns the admin tokens that are valid now. There are several while the
// cluster key is rotated.
type Tokens func() []string

// Guard puts a route behind the checks of the admin routes: no browser, and one of
// the tokens.
func (tokens Tokens) Guard(next http.Handler) http.Handler {
	return GuardOpen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Hashes are compared, so that the time taken does not tell a token's length.
		got := sha256.Sum256([]byte(presented(r)))
		if !slices.ContainsFunc(tokens(), func(token string) bool {
			want := sha256.Sum256([]byte(token))
			return subtle.ConstantTimeCompare(got[:], want[:]) == 1
		}) {
			// The challenge is not Basic, or a browser would ask for the token and then
			// lend it to a function's page.
			w.Header().Set("WWW-Authenticate", `Bearer realm="dunlin"`)
			httperr.Write(w, http.StatusUnauthorized, httperr.Unauthorized, "the admin token is missing or wrong; send it as a bearer token, or as the password of user admin")
			return
		}
		next.ServeHTTP(w, r)
	}))
}

// GuardOpen is [Tokens.Guard] for a route that needs no token. A function's page has
// the node's very origin, so no page may use such a route either.
func GuardOpen(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Origin") != "" || r.Header.Get("Referer") != "" || r.Header.Get("Sec-Fetch-Site") != "" {
			httperr.Write(w, http.StatusForbidden, httperr.Forbidden, "admin routes do not answer browsers; use the dunlin command or curl")
			return
		}
		next.ServeHTTP(w, r)
	})
}

func presented(r *http.Request) string {
	if user, password, ok := r.BasicAuth(); ok && user == "admin" {
		return password
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}
