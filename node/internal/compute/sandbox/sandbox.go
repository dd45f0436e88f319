// Package sandbox keeps an instance's processes from the node, and from other instances.
//
// A [Box] has its own mounts, processes and System V IPC, and for a node that is not root
// a user namespace to hold those. It shares the machine's network, but its TCP ports
// take only connections from [Box.Dial] and from the box itself. Its first process is
// package initproc. A box leaves nothing on the machine, however the node ends.
package sandbox

import (
	"sync"
	"syscall"
	"time"

	"github.com/dunlin-faas/dunlin/node/internal/compute/sandbox/initproc"
)

const (
	// MaxProcesses bounds an instance's processes and threads together.
	MaxProcesses = 4096
	// unlimitedSpace is the Space of an instance whose memory has no limit.
	unlimitedSpace = 512 << 20
	// FirstPort is the lowest port that a server may be given.
	FirstPort = 61000
	// Bridge is the interface that containers are on.
	Bridge = "dunlin0"
	// ContainerTTL is the time to live of their packets. If the node is not root, a box
	// cannot connect to what answers with that.
	ContainerTTL = initproc.ContainerTTL
)

// Space bounds the home and temporary folders of an instance with this limit on its
// memory, which they count towards. Half leaves it room to run when they are full.
func Space(memory int64) int64 {
	if memory == 0 {
		return unlimitedSpace
	}
	return memory / 2
}

// Spec describes a box.
type Spec struct {
	View
	// User runs its processes; nil is the node's own.
	User *syscall.Credential
	// Home is that user's home on the machine, if any.
	Home string
	// Memory is the instance's limit, or 0.
	Memory int64
	// Port is its server's, or 0.
	Port uint16
	// Spare, if set, saves time.
	Spare *Spare
}

// Process is one that a box has started.
type Process struct {
	// PID is as the node sees it. The process leads a group of its own.
	PID int

	exited chan struct{}
	status syscall.WaitStatus
	cpu    time.Duration
}

// Wait returns how the process ended, and the CPU time of it and those it waited for.
func (p *Process) Wait() (syscall.WaitStatus, time.Duration) {
	<-p.exited
	return p.status, p.cpu
}

// Support is what this machine offers the node.
type Support struct {
	// Means names what boxes are made of. If there can be none it is empty, and Why and Fix are set.
	Means, Why, Fix string
	// CountsProcesses says that a box keeps to MaxProcesses without a cgroup.
	CountsProcesses bool
}

// Probe tries a box, once. Call it after the node has moved to its cgroup.
var Probe = sync.OnceValue(probe)
