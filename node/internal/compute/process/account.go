package process

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// nobodyID stands in where there is no user database, as in a bare container.
const nobodyID = 65534

const (
	mayRead    = 4
	mayExecute = 1
)

// account is the user that a root node runs a function as.
type account struct {
	name, home string
	uid, gid   uint32
	groups     []uint32
	// given are the folders that a sandbox leads it to, whatever lies above them.
	given []string
}

// credential is nil for the node's own user.
func (a *account) credential() *syscall.Credential {
	if a == nil {
		return nil
	}
	return &syscall.Credential{Uid: a.uid, Gid: a.gid, Groups: a.groups}
}

func parseID(s string) (uint32, bool) {
	id, err := strconv.ParseUint(s, 10, 32)
	return uint32(id), err == nil && id != 1<<32-1
}

func lookupAccount(name string) (*account, error) {
	uidText, gidText, hasGID := strings.Cut(name, ":")
	uid, numeric := parseID(uidText)
	if gid, ok := parseID(gidText); numeric && ok {
		return &account{name: name, uid: uid, gid: gid}, nil
	}
	lookup := user.Lookup
	if numeric {
		lookup = user.LookupId
	}
	u, err := lookup(name)
	switch {
	case err == nil:
		a := &account{name: name, home: u.HomeDir}
		var uidOK, gidOK bool
		a.uid, uidOK = parseID(u.Uid)
		a.gid, gidOK = parseID(u.Gid)
		if uidOK && gidOK {
			ids, _ := u.GroupIds() // Fewer groups only means fewer rights.
			for _, text := range ids {
				if id, ok := parseID(text); ok {
					a.groups = append(a.groups, id)
				}
			}
			return a, nil
		}
	case numeric && !hasGID:
		return &account{name: name, uid: uid, gid: uid}, nil
	case name == "root":
		return &account{name: name}, nil
	}
	if name == "nobody" {
		return &account{name: name, uid: nobodyID, gid: nobodyID}, nil
	}
	return nil, fmt.Errorf("there is no user %q: set function_user to an existing user, or to UID:GID", name)
}

// accountFor returns whom a function given this user runs as, or nil for the node's own.
func accountFor(user string) (*account, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	a, err := lookupAccount(cmp.Or(user, "nobody"))
	if err != nil || a.uid == 0 {
		return nil, err
	}
	return a, nil
}

// Owner returns the IDs that a function given this user runs with, or -1 for both,
// as chown takes it, if they are the node's own.
func Owner(user string) (uid, gid int, err error) {
	if os.Geteuid() != 0 {
		return -1, -1, nil
	}
	a, err := lookupAccount(cmp.Or(user, "nobody"))
	if err != nil {
		return -1, -1, err
	}
	return int(a.uid), int(a.gid), nil
}

// checkAccess says what keeps the user from running file in dir, if anything.
func (a *account) checkAccess(dir, file string) error {
	if a == nil {
		return nil
	}
	const advice = "give that user access, or set function_user to one who has it (\"root\" is allowed)"
	if dir != "" {
		if at := a.barrier(dir); at != "" {
			return fmt.Errorf("user %q cannot enter the folder %q (no permission on %q): %s", a.name, dir, at, advice)
		}
	}
	at := a.barrier(file)
	if at == "" && !a.may(file, mayRead) && isScript(file) {
		at = file
	}
	if at != "" {
		return fmt.Errorf("user %q cannot execute the command %q (no permission on %q): %s", a.name, file, at, advice)
	}
	return nil
}

// barrier returns the outermost part of path that the user may not pass, or "".
func (a *account) barrier(path string) string {
	path, _ = filepath.Abs(path) // On failure nothing is found to blame.
	resolved, _ := filepath.EvalSymlinks(path)
	var outermost string
	for _, at := range []string{resolved, path} {
		for ; filepath.IsAbs(at) && at != "/"; at = filepath.Dir(at) {
			if !a.may(at, mayExecute) {
				outermost = at
			}
			if slices.Contains(a.given, at) {
				break
			}
		}
	}
	return outermost
}

func (a *account) may(path string, right os.FileMode) bool {
	info, err := os.Stat(path)
	if err != nil {
		return true // Not a matter of this user's rights.
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		switch {
		case owner.Uid == a.uid:
			right <<= 6
		case owner.Gid == a.gid || slices.Contains(a.groups, owner.Gid):
			right <<= 3
		}
	}
	return info.Mode()&right != 0
}
