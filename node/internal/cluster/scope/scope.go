// Package scope says who makes an admin request, and which apps its token covers.
// The admin API puts that in the request's context, where services find it.
package scope

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
)

// Admin is the name under which the admin token's changes are recorded.
const Admin = "admin"

// Scope is what a token allows. The zero value is the node's own, which allows everything.
type Scope struct {
	// Name is the token's, or Admin.
	Name string
	// Apps are patterns for the names of apps. Without any, it covers the whole cluster.
	Apps     []string
	ReadOnly bool
}

type key struct{}

// With returns a context for a request that has the scope.
func With(ctx context.Context, s Scope) context.Context { return context.WithValue(ctx, key{}, s) }

// From returns the scope of a request.
func From(ctx context.Context) Scope {
	s, _ := ctx.Value(key{}).(Scope)
	return s
}

// Author names who makes a change, and is empty for the node itself.
func Author(ctx context.Context) string { return From(ctx).Name }

// Limited reports whether it covers only some apps.
func (s Scope) Limited() bool { return len(s.Apps) > 0 }

// Covers reports whether the app is in the scope, whether or not it exists.
func (s Scope) Covers(app string) bool { return !s.Limited() || Match(s.Apps, app) }

// Match reports whether any of the patterns, in which * stands for any text, fits the name.
func Match(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // A bad pattern matches nothing.
		return matched
	})
}

// CheckApp refuses an app that is not in the scope.
func (s Scope) CheckApp(app string) error {
	if s.Covers(app) {
		return nil
	}
	return s.Refuse("app %.80q is not among them", app)
}

// Refuse returns a 403 that says what the token is for, and then the reason.
func (s Scope) Refuse(format string, args ...any) error {
	is := "read-only"
	if s.Limited() {
		is = "for the apps " + strings.Join(s.Apps, ", ")
	}
	if s.Limited() && s.ReadOnly {
		is = "read-only, " + is
	}
	return httperr.New(httperr.Forbidden, "token %s is %s; %s", s.Name, is, fmt.Sprintf(format, args...))
}

const maxPatterns = 64

var patternForm = regexp.MustCompile(`^[A-Za-z0-9_*-]+$`)

// CheckPatterns says why the texts are not patterns for names, if they are not.
func CheckPatterns(patterns []string) error {
	if len(patterns) > maxPatterns {
		return httperr.New(httperr.BadRequest, "there are %d patterns, and the limit is %d; cover several names with a *", len(patterns), maxPatterns)
	}
	for _, pattern := range patterns {
		if len(pattern) > 63 || !patternForm.MatchString(pattern) {
			return httperr.New(httperr.BadRequest, `%.80q is not a usable pattern; give a name, in which * stands for any text, as in "shop-*"`, pattern)
		}
	}
	return nil
}
