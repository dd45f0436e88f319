package cgroup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/sys/goruntime"
)

const shell = "/bin/sh"

// shellVariable matches the variables that every shell passes on.
var shellVariable = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*=`)

// Start starts cmd so that its program is in the group from its first
// instruction. cmd must have a SysProcAttr and no ExtraFiles. The group must not
// be frozen meanwhile, or the calling thread could be held with its child.
// start does the starting, as cmd.Start would.
func (g *Group) Start(cmd *exec.Cmd, start func() error) error {
	goruntime.Widen() // A child that is born into a spent quota holds this thread until the next period.
	dirs := distinct(g.dirs)
	if len(dirs) == 0 {
		return start()
	}
	if g.tree.direct {
		dir, err := os.Open(dirs[0])
		if err != nil {
			return fmt.Errorf("opening the cgroup: %w", err)
		}
		defer dir.Close()
		startInside(cmd.SysProcAttr, int(dir.Fd()))
		return start()
	}

	// A shell joins and then becomes the program. Moving another process, or a
	// whole one, waits for an RCU grace period; since Linux 6.0 a thread that moves
	// itself, by writing 0 to tasks, does not.
	members := "tasks"
	if g.tree.version == 2 {
		members = "cgroup.procs"
	}
	var join, closing string
	for i, dir := range dirs {
		f, err := os.OpenFile(filepath.Join(dir, members), os.O_WRONLY, 0)
		if err != nil {
			return fmt.Errorf("opening the cgroup: %w", err)
		}
		defer f.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, f)
		join += fmt.Sprintf("echo 0 >&%d && ", 3+i)
		closing += fmt.Sprintf(" %d>&-", 3+i)
	}
	program := slices.Concat([]string{cmd.Path}, cmd.Args[1:])
	// A shell drops a variable such as spring.profile, so env puts it back. env
	// would take a path that holds = for one more variable.
	if odd := slices.DeleteFunc(slices.Clone(cmd.Env), shellVariable.MatchString); len(odd) > 0 && !strings.Contains(cmd.Path, "=") {
		program = slices.Concat([]string{"/usr/bin/env", "--"}, odd, program)
	}
	cmd.Path, cmd.Args = shell, slices.Concat([]string{shell, "-c", join + `exec "$@"` + closing, "dunlin"}, program)
	return start()
}
