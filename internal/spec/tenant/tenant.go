// Package tenant owns the form of the names of tenants: "project/user". Their
// shares, keys and usage on a running node are in node/internal/service/tenants.
package tenant

import (
	"fmt"
	"strings"
)

// Default is the tenant of a call that names none.
const Default = "default/" + defaultUser

const (
	defaultUser = "default"
	maxPart     = 63
)

func validPart(part string) bool {
	for i := range len(part) {
		switch c := part[i]; {
		case c >= 'a' && c <= 'z', c >= 'A' && c <= 'Z', c >= '0' && c <= '9', c == '_':
		case i > 0 && (c == '-' || c == '.' || c == '@' || c == '+'):
		default:
			return false
		}
	}
	return part != "" && len(part) <= maxPart
}

// Valid reports whether the name is that of a user of a project.
func Valid(name string) bool {
	project, user, _ := strings.Cut(name, "/")
	return validPart(project) && validPart(user)
}

// Check accepts the name of a tenant or of a whole project.
func Check(name string) error {
	if Valid(name) || validPart(name) {
		return nil
	}
	return fmt.Errorf(`%.80q is not PROJECT or PROJECT/USER; each has 1 to %d letters, digits and "_-.@+", and starts with a letter, a digit or "_"`, name, maxPart)
}

// Whole turns a project's name into that of its default user.
func Whole(name string) string {
	if isProject(name) {
		return name + "/" + defaultUser
	}
	return name
}

// isProject reports whether the name lacks a user.
func isProject(name string) bool { return !strings.Contains(name, "/") }

// Project returns the first part of a name.
func Project(name string) string {
	project, _, _ := strings.Cut(name, "/")
	return project
}
