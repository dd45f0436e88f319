package manifest

import "github.com/dunlin-faas/dunlin/internal/yamlfile"

// Elastic lets a function's tasks start with less memory than they ask for.
type Elastic struct{}

func (e *Elastic) decode(yamlfile.Value) error { return nil }

func (f Function) checkElastic() (string, error) { return "", nil }
