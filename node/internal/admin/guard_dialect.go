package admin

import "net/http"

// GuardOpen is [Tokens.Guard] for a route that needs no token.
func GuardOpen(next http.Handler) http.Handler {
	guarded := guard("", next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Authorization")
		guarded.ServeHTTP(w, r)
	})
}
