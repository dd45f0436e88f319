package admin

import "net/http"

// Guard puts a dialect's route behind the checks of the admin routes: no browser,
// and the token.
func Guard(token string, next http.Handler) http.Handler { return guard(token, next) }

// GuardOpen is Guard for a route that needs no token.
func GuardOpen(next http.Handler) http.Handler {
	guarded := guard("", next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Authorization")
		guarded.ServeHTTP(w, r)
	})
}
