package config

import "github.com/dunlin-faas/dunlin/internal/yamlfile"

// Cores says how the core controller sizes a function's instances.
type Cores struct {
	// Min and Max bound an instance's quota, in cores. Zero leaves it to the node.
	Min float64 `json:"min,omitempty"`
	Max float64 `json:"max,omitempty"`
}

func (c *Cores) decode(yamlfile.Value) error { return nil }

func (f *Function) checkCores() error { return nil }
