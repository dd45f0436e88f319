//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const module = "github.com/dunlin-faas/dunlin"

// clockVariable names a file that holds, as an int64, the seconds that a process
// adds to its wall clock. The file is mapped, so a change acts at once.
const clockVariable = "CHAOS_CLOCK"

// clockSource joins package time. The monotonic clock is left alone, as it is when
// a machine's clock is set.
const clockSource = `package time

import (
	"syscall"
	"unsafe"
)

var skew = new(int64)

func init() {
	path, ok := syscall.Getenv("` + clockVariable + `")
	if !ok {
		return
	}
	fd, err := syscall.Open(path, syscall.O_RDONLY, 0)
	if err != nil {
		panic(err)
	}
	page, err := syscall.Mmap(fd, 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		panic(err)
	}
	syscall.Close(fd)
	skew = (*int64)(unsafe.Pointer(&page[0]))
}

func skewedNow() (int64, int32, int64) {
	sec, nsec, mono := runtimeNow()
	return sec + *skew, nsec, mono
}
`

// build puts dunlin and the suite's function in dir. Go reads the clock without
// libc and Linux has no wall clock per namespace, so an overlay gives package time
// an offset. Nothing of Dunlin's own is changed.
func build(ctx context.Context, dir string) error {
	root, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
	if err != nil {
		return fmt.Errorf("go env GOROOT: %w", err)
	}
	folder := filepath.Join(strings.TrimSpace(string(root)), "src", "time")
	source, err := os.ReadFile(filepath.Join(folder, "time.go"))
	if err != nil {
		return err
	}
	const reading = "sec, nsec, mono := runtimeNow()"
	if bytes.Count(source, []byte(reading)) != 1 {
		return errors.New("this Go's time.Now reads the clock in a new way; adapt the overlay in test/chaos/build.go")
	}
	replace := map[string]string{}
	for name, text := range map[string]string{
		"time.go": strings.Replace(string(source), reading, "sec, nsec, mono := skewedNow()", 1),
		"skew.go": clockSource,
	} {
		replace[filepath.Join(folder, name)] = filepath.Join(dir, name)
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	overlay := filepath.Join(dir, "overlay.json")
	text, _ := json.Marshal(map[string]any{"Replace": replace}) // Strings always encode.
	if err := os.WriteFile(overlay, text, 0o600); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-overlay", overlay, "-o", dir+"/",
		module+"/cmd/dunlin", module+"/test/chaos/function")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOTMPDIR="+dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the programs: %w\n%s", err, out)
	}
	return os.Chmod(filepath.Join(dir, "function"), 0o755)
}
