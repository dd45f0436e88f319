package peerlink

import (
	"fmt"
	"hash/fnv"
	"time"

	"github.com/dunlin-faas/dunlin/internal/config"
	peerv1 "github.com/dunlin-faas/dunlin/proto/dunlin/peer/v1"
)

// maxFunctions bounds what one peer may list.
const maxFunctions = 10_000

// Function is what any node must know of a function to route its calls.
type Function struct {
	Name         string
	Timeout, SLA time.Duration
	Idempotent   bool
}

// Digest changes when the list does. Nodes gossip it in place of the list.
func Digest(functions []Function) uint64 {
	hash := fnv.New64a()
	for _, f := range functions {
		fmt.Fprintln(hash, f)
	}
	return hash.Sum64()
}

func functionsToWire(functions []Function) []*peerv1.Function {
	list := make([]*peerv1.Function, len(functions))
	for i, f := range functions {
		list[i] = &peerv1.Function{Name: f.Name, TimeoutNs: int64(f.Timeout), SlaNs: int64(f.SLA), Idempotent: f.Idempotent}
	}
	return list
}

func functionsFromWire(list []*peerv1.Function) ([]Function, error) {
	if len(list) > maxFunctions {
		return nil, fmt.Errorf("it lists %d functions; the limit is %d", len(list), maxFunctions)
	}
	functions := make([]Function, len(list))
	for i, m := range list {
		var c checker
		f := Function{Name: m.GetName(), Timeout: c.span(m.GetTimeoutNs()), SLA: c.span(m.GetSlaNs()), Idempotent: m.GetIdempotent()}
		if c.err != nil || f.Timeout == 0 || !config.ValidFunctionName(f.Name) {
			return nil, fmt.Errorf("it lists the function %.70q with a bad name, timeout or SLA", f.Name)
		}
		functions[i] = f
	}
	return functions, nil
}
