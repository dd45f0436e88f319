// Package test holds what spans the whole project: this check of its layout,
// tests over real processes in e2e, benchmarks in bench, and the scenarios.
package test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/dunlin-faas/dunlin/"

// decisionCode lists the packages that the simulator and the node share, and
// what each may import of the project.
var decisionCode = map[string][]string{
	"scheduler":                  {"scheduler/fairshare"},
	"scheduler/fairshare":        nil,
	"internal/control/placement": nil,
	"internal/control/cores":     nil,
	"internal/control/release":   nil,
	"internal/control/gpuqueue":  nil,
	"internal/control/jobmodel":  nil,
	"internal/control/elastic":   {"internal/control/jobmodel", "internal/sys/suggest"},
	"learner":                    {"scheduler", "internal/control/sarsa", "internal/sys/suggest"},
	"internal/control/sarsa":     {"scheduler"},
}

// pure lists the standard packages that do no I/O and start no goroutines.
var pure = []string{
	"bytes", "cmp", "container/heap", "crypto/sha256", "encoding/binary", "encoding/json", "errors", "fmt", "hash/fnv",
	"iter", "maps", "math", "math/bits", "math/rand/v2", "slices", "sort", "strconv", "strings", "time",
}

// impure lists, for some of those, the names that read a clock, print, or draw
// from a global source.
var impure = map[string][]string{
	"time": {"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "NewTimer", "NewTicker", "Tick"},
	"fmt":  {"Print", "Printf", "Println"},
	"rand": {"N", "Int", "IntN", "Int64", "Int64N", "Uint32", "Uint64", "Float64", "NormFloat64", "ExpFloat64", "Perm", "Shuffle"},
}

func eachSource(t *testing.T, visit func(dir, path string, file *ast.File, imports []string)) {
	t.Helper()
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		var imports []string
		for _, spec := range file.Imports {
			name, _ := strconv.Unquote(spec.Path.Value)
			imports = append(imports, strings.TrimPrefix(name, module))
		}
		visit(strings.TrimPrefix(filepath.ToSlash(filepath.Dir(path)), "../"), path, file, imports)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestDecisionCodeIsPure(t *testing.T) {
	checked := map[string]bool{}
	eachSource(t, func(dir, path string, file *ast.File, imports []string) {
		allowed, decides := decisionCode[dir]
		if !decides {
			return
		}
		checked[dir] = true
		for _, name := range imports {
			if !slices.Contains(pure, name) && !slices.Contains(allowed, name) {
				t.Errorf("%s imports %s", path, name)
			}
		}
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.GoStmt:
				t.Errorf("%s starts a goroutine", path)
			case *ast.SelectorExpr:
				if pkg, ok := n.X.(*ast.Ident); ok && slices.Contains(impure[pkg.Name], n.Sel.Name) {
					t.Errorf("%s uses %s.%s", path, pkg.Name, n.Sel.Name)
				}
			}
			return true
		})
	})
	if len(checked) != len(decisionCode) {
		t.Errorf("found only the packages %v", checked)
	}
}

// layers lists the folders that hold packages, from the top down. A package may import
// only from its own layer and those below it. docs/architecture.md says what each is for.
var layers = []string{
	"test", "deploy", "cmd", "internal/testing", "internal/cli", "internal/sim",
	"node",
	"node/internal/api", "node/internal/service", "node/internal/compute",
	"node/internal/routing", "node/internal/cluster", "node/internal/transport",
	"internal/spec", "learner", "internal/plugin", "internal/control", "scheduler", "discovery",
	"internal/storage", "internal/api", "internal/proto", "proto", "internal/sys",
}

// layerOf returns a position in layers, or -1.
func layerOf(dir string) int {
	for ; dir != "."; dir = path.Dir(dir) {
		if i := slices.Index(layers, dir); i >= 0 || dir == "node/internal" {
			return i
		}
	}
	return -1
}

func TestEachLayerImportsOnlyThoseBelow(t *testing.T) {
	eachSource(t, func(dir, source string, file *ast.File, _ []string) {
		own := layerOf(dir)
		if own < 0 {
			t.Errorf("%s is in no layer", source)
		}
		for _, spec := range file.Imports {
			name, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if ours && layerOf(name) < own {
				t.Errorf("%s imports %s, which is in a layer above its own", source, name)
			}
		}
	})
}

func TestOnlyThePromisedPackagesCanBeImported(t *testing.T) {
	promised := []string{"discovery", "learner", "learner/plugin", "node", "proto/dunlin/learner/v1", "scheduler", "scheduler/fairshare"}
	eachSource(t, func(dir, path string, file *ast.File, _ []string) {
		if file.Name.Name != "main" && !slices.Contains(strings.Split(dir, "/"), "internal") && !slices.Contains(promised, dir) {
			t.Errorf("users can import %s; move it under an internal folder, or promise to keep it", path)
		}
	})
}
