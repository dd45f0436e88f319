// Package pluginwire owns what both ends of the gRPC policy API must agree on: its
// addresses and limits, and every conversion between the scheduler's types and the
// messages of proto/dunlin/learner/v1.
//
// Whatever is read from the other end is checked, so what comes out is safe to give
// to a policy or a scheduler. The node's end is package pluginclient, and the
// plug-in's is learner/plugin.
//
// [Batch] and [Reader] encode and decode by hand. In BenchmarkCall, a call's request
// and outcome take them 4 µs of CPU and 10 allocations. The generated code takes 16 µs
// and 89, which would add a quarter to the 45 µs or so of a whole call to a plug-in.
package pluginwire

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dunlin-faas/dunlin/internal/sys/printable"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// The limits that the API documents.
const (
	MaxIDSize = 256
	MaxState  = 64 << 20
	// WelcomeTimeout can be long: a stopped process has its connections held by
	// the kernel, and answers them as soon as it runs again.
	WelcomeTimeout = 5 * time.Second

	maxHold   = 10 * time.Second
	maxWait   = 24 * time.Hour
	maxReward = 1e12
)

const (
	// Window is the flow control window. Fixing it spares the pings with which
	// gRPC would otherwise measure the link.
	Window = 1 << 20
	// MaxMessage leaves room for the largest state.
	MaxMessage = MaxState + 4096
)

// CheckNodeID reports an ID that the API does not allow.
func CheckNodeID(id string) error {
	if id == "" || len(id) > MaxIDSize || !utf8.ValidString(id) {
		return fmt.Errorf("a node ID must be 1 to %d bytes of UTF-8", MaxIDSize)
	}
	return nil
}

// Hello introduces a node. One without task types has a single, default one.
func Hello(nodeID, nodeName string, types []scheduler.TaskType, runID uint64) *pb.Hello {
	hello := &pb.Hello{NodeId: nodeID, NodeName: strings.ToValidUTF8(nodeName, "?"), RunId: runID}
	if len(types) == 0 {
		types = []scheduler.TaskType{{Name: "default"}}
	}
	for _, t := range types {
		if t.Weight <= 0 {
			t.Weight = 1
		}
		hello.TaskTypes = append(hello.TaskTypes, &pb.TaskType{Name: t.Name, Weight: t.Weight, RejectLate: t.RejectLate})
	}
	return hello
}

// Printable makes the other side's text safe for a terminal.
func Printable(text string, limit int) string {
	return printable.Text(fmt.Sprintf("%.*s", limit, text))
}
