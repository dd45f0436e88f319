package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var exampleCall = regexp.MustCompile(`(?m)\bdunlin ([^|<>#()\n]*)`)

func TestEveryCommandHasExamplesWhoseFlagsExist(t *testing.T) {
	root := newRootCommand()
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if cmd.Example == "" && cmd.Parent() == root {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, call := range exampleCall.FindAllStringSubmatch(cmd.Example, -1) {
			named, rest, err := root.Find(strings.Fields(call[1]))
			if err != nil {
				t.Errorf("%q: %v", call[0], err)
				continue
			}
			for _, word := range rest {
				name, long := strings.CutPrefix(word, "--")
				if name, _, _ = strings.Cut(name, "="); long && named.Flag(name) == nil {
					t.Errorf("%q: there is no flag %s", call[0], word)
				}
			}
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(root)
}
