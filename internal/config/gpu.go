package config

import "github.com/dunlin-faas/dunlin/internal/yamlfile"

// GPU describes a function's GPU variant.
type GPU struct{}

func (g *GPU) decode(yamlfile.Value) error { return nil }
