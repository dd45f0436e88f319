package process

import "syscall"

// dieWithParent covers the moment before the reaper has heard of a process.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
