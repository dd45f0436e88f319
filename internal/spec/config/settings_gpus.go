package config

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/control/gpuqueue"
	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// GPUsSettings are part of a Node.
type GPUsSettings struct {
	GPUs GPUs
	// GPUPolicy is a gpuqueue.Policy, and GPUAlpha the parameter of gpuqueue.Need.
	GPUPolicy string
	GPUAlpha  float64
	// GPUCalls is how many calls a device runs at once.
	GPUCalls int
}

// GPUs says which devices a node uses. The zero value has it ask NVML.
type GPUs struct {
	Off      bool
	Declared []DeclaredGPU
}

// DeclaredGPU is a device that the node takes on trust.
type DeclaredGPU struct {
	ID     string
	Memory int64
}

var gpusSettings = []setting{
	{"gpus", Auto, "GPUs for functions: auto to ask NVML, off, or up to 64 devices and their memory, as in 0=8GiB,1=8GiB",
		plain("devices", parseGPUs, func(n *Node) *GPUs { return &n.GPUs })},
	{"gpu_policy", string(gpuqueue.Need), "which function a shared GPU serves next: need, longest-queue or round-robin",
		plain("name", parseGPUPolicy, func(n *Node) *string { return &n.GPUPolicy })},
	{"gpu_alpha", "1", "share of its SLA, from 0 to 1, by which a function is in need of the GPU before it misses it",
		plain("number", parseGPUAlpha, func(n *Node) *float64 { return &n.GPUAlpha })},
	{"gpu_calls", "1", "calls running at once on each GPU; raise it for a server that batches",
		count(1, 1<<10, func(n *Node) *int { return &n.GPUCalls })},
}

const maxDeclaredGPUs = 64

// An index, or a UUID such as GPU-8932f937-... or MIG-....
var gpuIDForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9/_-]*$`)

func parseGPUs(text string) (gpus GPUs, err error) {
	if choice, err := parseAutoOrOff(text); err == nil {
		return GPUs{Off: choice == Off}, nil
	}
	for item := range strings.SplitSeq(text, ",") {
		id, size, paired := strings.Cut(item, "=")
		d := DeclaredGPU{ID: strings.TrimSpace(id)}
		switch {
		case !paired || len(d.ID) > 96 || !gpuIDForm.MatchString(d.ID):
			return GPUs{}, fmt.Errorf("%.80q is not auto, off or a device; give each one's index or UUID and its memory, as in 0=8GiB,1=8GiB", item)
		case slices.ContainsFunc(gpus.Declared, func(other DeclaredGPU) bool { return other.ID == d.ID }):
			return GPUs{}, fmt.Errorf("the device %s is listed twice; remove one", d.ID)
		case len(gpus.Declared) == maxDeclaredGPUs:
			return GPUs{}, fmt.Errorf("more than %d devices", maxDeclaredGPUs)
		}
		if d.Memory, err = yamlfile.SizeBetween[int64](minGPUMemory, maxGPUMemory)(strings.TrimSpace(size)); err != nil {
			return GPUs{}, fmt.Errorf("device %s: %w", d.ID, err)
		}
		gpus.Declared = append(gpus.Declared, d)
	}
	return gpus, nil
}

func parseGPUPolicy(text string) (string, error) {
	return yamlfile.OneOf(string(gpuqueue.Need), string(gpuqueue.Longest), string(gpuqueue.RoundRobin))(strings.ReplaceAll(text, "_", "-"))
}

func parseGPUAlpha(text string) (float64, error) {
	if alpha, err := strconv.ParseFloat(text, 64); err == nil && alpha >= 0 && alpha <= 1 {
		return alpha, nil
	}
	return 0, fmt.Errorf("%.80q is not a number from 0 to 1", text)
}
