package adminapi

import (
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestOutputNamesAreSafeDistinctAndStable(t *testing.T) {
	piece := rapid.SampledFrom([]string{"a", "A", "-2", ".txt", ".", "..", "/", "\\", "\x00", "\x1b", "\xff", "é", " ", strings.Repeat("é", 119)})
	rapid.Check(t, func(t *rapid.T) {
		var client, node OutputNames
		seen := map[string]bool{}
		for _, pieces := range rapid.SliceOfN(rapid.SliceOfN(piece, 0, 3), 1, 30).Draw(t, "inputs") {
			name := client.Next(strings.Join(pieces, ""))
			if !filepath.IsLocal(name) || name == "." || strings.ContainsAny(name, "/\\\x00\x1b") || len(name) > 255 || seen[strings.ToLower(name)] {
				t.Fatalf("%q became %q", pieces, name)
			}
			if again := node.Next(name); again != name {
				t.Fatalf("%q became %q at the node", name, again)
			}
			seen[strings.ToLower(name)] = true
		}
	})
}
