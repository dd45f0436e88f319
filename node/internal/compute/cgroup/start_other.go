//go:build !linux

package cgroup

import "syscall"

// startInside is never reached, since only Linux has groups to start in.
func startInside(*syscall.SysProcAttr, int) {}
