package process

import (
	"os"
	"path/filepath"
)

// Reach says what the functions that are given as commands can get at.
type Reach struct{ account *account }

// ReachOf returns the reach of functions that are given this user.
func ReachOf(user string) (Reach, error) {
	a, err := accountFor(user)
	return Reach{a}, err
}

// Apart reports whether they run as another user than the node.
func (r Reach) Apart() bool { return r.account != nil }

// Reads reports whether permission bits let them read a file that exists.
func (r Reach) Reads(file string) bool {
	if _, err := os.Stat(file); err != nil {
		return false
	}
	return r.account == nil || r.account.barrier(filepath.Dir(file)) == "" && r.account.may(file, mayRead)
}
