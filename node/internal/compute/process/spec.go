// Package process runs the functions that are given as a command: a [Service]
// keeps one HTTP server alive, and an [Exec] starts one process a call.
//
// Each process gets a clean environment, a process group of its own and, when
// the node is root, an unprivileged user. The group is killed when its first
// process exits, and when the node dies by any means. A process that leaves its
// group, as setsid does, can escape that unless the function has a cgroup or a sandbox.
//
// A server is sent nothing until the socket on its port is known to be open in one of
// its processes; see [Port].
//
// [Keep] lends the Service's readiness, restarts and pausing to other kinds of server.
package process

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/compute/cgroup"
	"github.com/dunlin-faas/dunlin/node/internal/compute/sandbox"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// Spec describes a function's command. No shell reads it. A program with a slash is
// relative to Dir, and any other is looked up in PATH. The function's Env is added to
// PATH and HOME. Without a ReadyPath, a server is ready once it accepts a connection.
type Spec struct {
	manifest.Function
	// Dir is the working folder; the node's by default.
	Dir string
	// User is a name or UID[:GID], used only when the node is root; "nobody" by default.
	User string
	// Logger gets each line of output. It may be nil.
	Logger *zap.Logger
	// Log keeps the recent lines; a new one by default.
	Log *Log
	// Group holds every process. It may be nil, and is the caller's to remove.
	Group *cgroup.Group
	// View, if set, puts the processes in a sandbox: one for each life of a server, or for all calls.
	View *sandbox.View
	// Spare may be set with it.
	Spare *sandbox.Spare
	// Paused starts it as after SetPaused.
	Paused bool
	// StopTimeout is a Service's time between SIGTERM and SIGKILL; 5 s by default.
	StopTimeout time.Duration
}

// program is a Spec that has been validated and had its defaults filled in.
type program struct {
	Spec
	account *account // nil to run as the node does
	path    string   // the value of PATH
	home    string   // the user's, on the machine
	env     []string

	opening sync.Mutex
	shared  *sandbox.Box // of an Exec's calls

	mu    sync.Mutex
	live  map[int]*child // by process group
	spent time.Duration  // the CPU time of those that have ended
}

func newProgram(spec Spec) (*program, error) {
	switch {
	case len(spec.Command) == 0 || spec.Command[0] == "":
		return nil, errors.New("command is empty: give the program and its arguments")
	case strings.ContainsRune(strings.Join(spec.Command, ""), 0):
		return nil, errors.New("command contains a NUL character")
	case spec.ReadyPath != "" && spec.ReadyPath[0] != '/':
		return nil, fmt.Errorf("ready path %q must start with /", spec.ReadyPath)
	case spec.StartTimeout < 0, spec.StopTimeout < 0:
		return nil, errors.New("timeouts must not be negative")
	}
	spec.Command = slices.Clone(spec.Command)
	spec.Log = cmp.Or(spec.Log, NewLog(0))
	spec.Group = cmp.Or(spec.Group, new(cgroup.Group))
	spec.StopTimeout = cmp.Or(spec.StopTimeout, 5*time.Second)
	spec.Logger = cmp.Or(spec.Logger, zap.NewNop()).With(zap.String("function", spec.Name))

	p := &program{Spec: spec, live: map[int]*child{}}
	p.path = cmp.Or(spec.Env["PATH"], os.Getenv("PATH"), defaultPath)
	home := os.Getenv("HOME")
	var err error
	if p.account, err = accountFor(spec.User); err != nil {
		return nil, err
	} else if p.account != nil {
		home = p.account.home
	}
	if info, err := os.Stat(home); err != nil || !info.IsDir() {
		home = "/tmp"
	}
	if p.home = home; p.View != nil {
		home, p.Dir = sandbox.HomeOf(home), cmp.Or(sandbox.Resolve(cmp.Or(p.Dir, ".")), p.Dir)
		if p.account != nil {
			for _, dir := range slices.Concat(p.View.ReadOnly, p.View.Writable) {
				p.account.given = append(p.account.given, dir, sandbox.Resolve(dir))
			}
		}
	}
	p.env = []string{"PATH=" + p.path, "HOME=" + home}
	for _, name := range slices.Sorted(maps.Keys(spec.Env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(spec.Env[name], 0) {
			return nil, fmt.Errorf("environment variable %q needs a name without = and no NUL character", name)
		}
		p.env = append(p.env, name+"="+spec.Env[name])
	}
	return p, nil
}

// Check says why the command could not run as things stand, without running it.
// It goes by permission bits, so an access control list can prove it wrong.
func Check(spec Spec) error {
	p, err := newProgram(spec)
	if err != nil {
		return err
	}
	file, err := p.locate()
	if err != nil {
		return err
	}
	return p.check(file)
}

// CanWorkIn reports whether functions that are given this user can run in the folder.
func CanWorkIn(dir, user string) bool {
	return Check(Spec{Function: manifest.Function{Command: []string{"/bin/sh"}}, Dir: dir, User: user}) == nil
}

func (p *program) check(file string) error {
	return cmp.Or(p.account.checkAccess(p.Dir, file), p.checkScript(p.Command[0], file))
}

// locate returns the absolute path of the program.
func (p *program) locate() (string, error) {
	if p.Dir != "" {
		if info, err := os.Stat(p.Dir); err != nil {
			return "", fmt.Errorf("working folder: %w", err)
		} else if !info.IsDir() {
			return "", fmt.Errorf("working folder %q is not a folder", p.Dir)
		}
	}
	return p.find(p.Command[0])
}

// find resolves a program's name as a shell would.
func (p *program) find(name string) (string, error) {
	if strings.Contains(name, "/") {
		return p.executable(name)
	}
	// Root's PATH often starts with private folders, which a shell would skip too.
	var barred string
	for _, dir := range filepath.SplitList(p.path) {
		if file, err := p.executable(filepath.Join(dir, name)); err == nil {
			if p.account.checkAccess("", file) == nil {
				return file, nil
			}
			barred = cmp.Or(barred, file)
		}
	}
	if barred == "" {
		return "", fmt.Errorf("command %q is not in PATH (%s): install it or give its path", name, p.path)
	}
	return barred, nil
}

func (p *program) inDir(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(p.Dir, name)
}

// executable's errors give the name as it was written: Dir may be the node's own copy of the files.
func (p *program) executable(name string) (string, error) {
	file, err := filepath.Abs(p.inDir(name))
	if err != nil {
		return "", fmt.Errorf("command: %w", err)
	}
	info, err := os.Stat(file)
	switch {
	case errors.Is(err, os.ErrNotExist) && !filepath.IsAbs(name):
		return "", fmt.Errorf("command %q: no such file in the function's folder", name)
	case err != nil:
		return "", fmt.Errorf("command %q: %w", name, errors.Unwrap(err))
	case info.IsDir():
		return "", fmt.Errorf("command %q is a folder", name)
	case info.Mode()&0o111 == 0:
		return "", fmt.Errorf("command %q is not executable: run chmod +x on it", name)
	}
	return file, nil
}
