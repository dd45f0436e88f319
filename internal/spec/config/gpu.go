package config

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// VisibleDevices is the variable that gives a process its GPU.
const VisibleDevices = "CUDA_VISIBLE_DEVICES"

const minGPUMemory, maxGPUMemory = 1 << 20, 1 << 44

// GPU describes a function's GPU variant. With a Command or an Image it runs
// beside the function's own program. With neither, that program needs the device,
// and there is no CPU variant.
type GPU struct {
	Command []string `json:"command,omitempty"`
	Image   string   `json:"image,omitempty"`
	// Port is where an Image listens; see docker.Spec for the default.
	Port int `json:"port,omitempty"`
	// Env is added to the function's.
	Env map[string]string `json:"env,omitempty"`
	// Memory is what it needs on the device, in bytes. Only no variant needs none.
	Memory int64 `json:"memory,omitempty"`
	// HostMemory, unless zero, replaces the function's memory for this variant.
	HostMemory int64 `json:"host_memory,omitempty"`
}

// IsZero reports whether nothing is set.
func (g GPU) IsZero() bool {
	return !g.Beside() && len(g.Env) == 0 && g.Port == 0 && g.Memory == 0 && g.HostMemory == 0
}

// Beside reports whether the variant has a program of its own.
func (g GPU) Beside() bool { return len(g.Command) > 0 || g.Image != "" }

// Only reports whether the function cannot run without a device.
func (g GPU) Only() bool { return g.Memory > 0 && !g.Beside() }

var errNoGPUMemory = errors.New(`say how much of the device's memory it needs, as in "memory: 2GiB"`)

func (g *GPU) decode(v yamlfile.Value) error {
	if v.IsScalar() || v.IsList() {
		return v.Errorf("give a mapping, as in {memory: 2GiB}")
	}
	var own Function
	size := yamlfile.SizeBetween[int64](minGPUMemory, maxGPUMemory)
	_, err := v.Fields(map[string]yamlfile.Decoder{
		"command":     own.decodeCommand,
		"env":         own.decodeEnv,
		"image":       yamlfile.Scalar(&g.Image, parseWord),
		"port":        yamlfile.Scalar(&g.Port, yamlfile.IntBetween(1, math.MaxUint16)),
		"memory":      yamlfile.Scalar(&g.Memory, size),
		"host_memory": yamlfile.Scalar(&g.HostMemory, size),
	})
	if g.Command, g.Env = own.Command, own.Env; err == nil && g.Memory == 0 {
		return v.Errorf("%w", errNoGPUMemory)
	}
	return err
}

// OnGPU returns the function as its GPU variant runs it, but for GPU.Image.
func (f Function) OnGPU() Function {
	g, env := f.GPU, map[string]string{}
	maps.Copy(env, f.Env)
	maps.Copy(env, g.Env)
	if f.Env, f.GPU = env, (GPU{}); g.Beside() {
		f.Command = slices.Clone(g.Command)
	}
	if g.Image != "" {
		f.Mode = ModeHTTP
	}
	return f
}

// CheckGPU applies the rules for the key gpu to a function from any source.
func (f *Function) CheckGPU() error {
	g, variant := f.GPU, f.OnGPU()
	_, chosen := variant.Env[VisibleDevices]
	outOfRange := func(bytes int64) bool { return bytes < minGPUMemory || bytes > maxGPUMemory }
	switch {
	case g.IsZero():
		return nil
	case g.Memory == 0:
		return errNoGPUMemory
	case outOfRange(g.Memory) || g.HostMemory != 0 && outOfRange(g.HostMemory):
		return fmt.Errorf("give memory and host_memory from %s to %s", humanize.IBytes(minGPUMemory), humanize.IBytes(maxGPUMemory))
	case f.URL != "":
		return errors.New(`does not go with "url", which names a server that is already running; remove one of them`)
	case chosen:
		return errors.New("the node chooses the device and sets " + VisibleDevices + `; remove it from "env"`)
	case g.Port != 0 && g.Image == "":
		return errors.New(`"port" applies only to an "image" beside it; remove it`)
	case g.Port < 0 || g.Port > math.MaxUint16:
		return fmt.Errorf("%d is not a port from 1 to 65535", g.Port)
	case g.HostMemory != 0 && !g.Beside():
		return errors.New(`"host_memory" applies only to a variant with a "command" or an "image" of its own; remove it`)
	}
	if key, err := variant.Check(); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}
