package main

import "github.com/dunlin-faas/dunlin/internal/release"

func init() { release.Version = version }
