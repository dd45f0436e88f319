//go:build !linux

package process

import "syscall"

// dieWithParent has no means here, which leaves the job to the reaper.
func dieWithParent(*syscall.SysProcAttr) {}
