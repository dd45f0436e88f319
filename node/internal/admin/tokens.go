package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
)

// Tokens returns the admin tokens that are valid now, which is at least one. There
// are several while the cluster key is rotated.
type Tokens func() []string

// Guard puts a route behind the checks of the admin routes: no browser, and one of
// the tokens.
func (tokens Tokens) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		valid, got := tokens(), sha256.Sum256([]byte(presented(r)))
		chosen := valid[0]
		for _, token := range valid[1:] {
			if want := sha256.Sum256([]byte(token)); subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
				chosen = token
			}
		}
		guard(chosen, next).ServeHTTP(w, r)
	})
}

// Accept replaces the token given to New.
func (a *API) Accept(tokens Tokens) { a.Handler = tokens.Guard(a.mux) }
