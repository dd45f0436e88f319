package cli

import (
	"fmt"

	"os"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/node"
)

func newConfigCommand() *cobra.Command {
	var t target
	check := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check a node's settings, and the files that they name, without starting it",
		Long: "Check a node's settings, and the files that they name, without starting it. It takes the\n" +
			"flags and variables of `dunlin node` too, so that it sees what the node would.",
		Example: "  dunlin config check /etc/dunlin/node.yaml",
		Args:    needs(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, file := range args {
				if err := cmd.Flags().Set("config", file); err != nil {
					return err
				}
			}
			c, err := node.LoadConfig(cmd.Flags(), os.Environ())
			if err != nil {
				return err
			}
			s, err := c.Check()
			if err != nil {
				return err
			}
			slots := "learned limits"
			if s.Slots > 0 {
				slots = fmt.Sprint(s.Slots, " slots")
			}
			return t.say(cmd, s, "the settings are sound: node %s would listen on %s, with %s and %d functions", s.Name, s.Listen, slots, len(s.Functions))
		},
	}
	node.AddFlags(check.Flags())
	check.Flags().BoolVar(&t.json, "json", false, "print JSON")
	cmd := &cobra.Command{Use: "config", Short: "Check a node's settings", Example: check.Example}
	cmd.AddCommand(check)
	return cmd
}
