package manifest

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
)

// OnGPU returns the function as its GPU variant runs it.
func (f Function) OnGPU() Function {
	g, shared := f.GPU, f.Config(0).OnGPU()
	f.Command, f.Env, f.Mode, f.GPU = shared.Command, shared.Env, shared.Mode, config.GPU{}
	if g.Beside() {
		f.Image, f.Port, f.Memory = g.Image, g.Port, cmp.Or(g.HostMemory, f.Memory)
	}
	if g.Image != "" {
		f.Port, f.Files, f.Sources = cmp.Or(g.Port, defaultPort), nil, nil
	}
	f.ReadOnly = f.ReadOnly && f.Image != ""
	return f
}

// liftGPU makes the program of a variant that stands alone the function's own.
func (f *Function) liftGPU() {
	if g := &f.GPU; f.URL == "" && f.Image == "" && len(f.Command) == 0 && g.Beside() {
		f.Command, f.Image, f.Port, f.Memory = g.Command, g.Image, cmp.Or(g.Port, f.Port), cmp.Or(g.HostMemory, f.Memory)
		*g = config.GPU{Env: g.Env, Memory: g.Memory}
	}
}

func (f Function) checkGPU() (string, error) {
	shared := f.Config(0)
	if err := shared.CheckGPU(); err != nil || f.GPU.IsZero() {
		return "gpu", err
	}
	if f.Stateful && f.GPU.Beside() {
		return "gpu", errors.New("two variants of a stateful function would each have a state; keep one program")
	}
	variant := f.OnGPU()
	for _, part := range []func() (string, error){variant.checkRuntime, variant.checkTexts} {
		if key, err := part(); err != nil {
			return "gpu", fmt.Errorf("%s: %w", key, err)
		}
	}
	return "", nil
}
