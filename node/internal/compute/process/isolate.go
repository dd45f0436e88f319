package process

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/node/internal/compute/sandbox"
)

// openSandbox makes one in which file can be run. port is 0 unless it is a server.
func (p *program) openSandbox(file string, port uint16) (*sandbox.Box, error) {
	view := *p.View
	view.Borrowed = slices.Concat(view.Borrowed, p.programs(file))
	if a := p.account; a != nil {
		// A sandbox has its own way to its own folders, but to nothing else that its user could not reach.
		view.Borrowed = slices.DeleteFunc(view.Borrowed, func(path string) bool { return a.barrier(filepath.Dir(path)) != "" })
		view.Hidden = slices.Clone(view.Hidden)
		outside := account{uid: a.uid, gid: a.gid, groups: a.groups}
		for _, dir := range a.given {
			view.Hidden = append(view.Hidden, outside.barrier(filepath.Dir(dir)))
		}
	}
	box, err := sandbox.Open(sandbox.Spec{View: view, User: p.account.credential(), Home: p.home, Memory: p.Memory, Port: port, Spare: p.Spare})
	if err != nil {
		return nil, fmt.Errorf("making its sandbox: %w", err)
	}
	return box, nil
}

// programs lists what it takes to run file, wherever that is installed: itself, its
// interpreter, the node's PATH, and the node's own binary for its samples.
func (p *program) programs(file string) (paths []string) {
	files := []string{file}
	line, _ := firstLine(file)
	if line, isScript := strings.CutPrefix(line, "#!"); isScript {
		for _, word := range strings.Fields(line) {
			if interpreter, err := p.find(word); err == nil {
				files = append(files, interpreter)
			}
		}
	}
	for _, file := range files {
		paths = append(paths, file)
		for _, dir := range []string{sandbox.Resolve(filepath.Dir(file)), filepath.Dir(sandbox.Resolve(file))} {
			if filepath.Base(dir) == "bin" {
				paths = append(paths, sandbox.Installation(dir)...)
			}
		}
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) {
			paths = append(paths, sandbox.Installation(dir)...)
		}
	}
	self, _ := os.Executable() // Without it there is nothing to borrow.
	return append(paths, self)
}

// sharedSandbox returns the one in which all calls of an Exec run, or nil without a View.
func (p *program) sharedSandbox(file string) (_ *sandbox.Box, err error) {
	p.opening.Lock()
	defer p.opening.Unlock()
	if p.View != nil && (p.shared == nil || p.shared.Ended()) {
		p.shared, err = p.openSandbox(file, 0)
	}
	return p.shared, err
}
