package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/config"
	"github.com/dunlin-faas/dunlin/node"
)

// configSummary holds no secret.
type configSummary struct {
	Name      string   `json:"name"`
	DataDir   string   `json:"data_dir"`
	Listen    string   `json:"listen"`
	Gossip    string   `json:"gossip"`
	RPC       string   `json:"rpc"`
	UI        string   `json:"ui"`
	Join      []string `json:"join"`
	Policy    string   `json:"policy"`
	Slots     int      `json:"slots"`
	Functions []string `json:"functions"`
}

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
			loaded, err := node.LoadConfig(cmd.Flags(), os.Environ())
			if err == nil {
				err = loaded.Check()
			}
			if err != nil {
				return err
			}
			c, err := config.Load(cmd.Flags(), os.Environ(), config.CheckPolicy) // A node.Config does not show its values.
			if err != nil {
				return err
			}
			s := configSummary{c.Name, c.DataDir, c.Listen, c.Gossip, c.RPC, c.UI, append([]string{}, c.Join...), c.Policy, c.Slots, []string{}}
			for _, f := range c.Functions {
				s.Functions = append(s.Functions, f.Name)
			}
			return t.say(cmd, s, "the settings are sound: node %s would listen on %s, with %d slots and %d functions", s.Name, s.Listen, s.Slots, len(s.Functions))
		},
	}
	config.AddFlags(check.Flags())
	check.Flags().BoolVar(&t.json, "json", false, "print JSON")
	cmd := &cobra.Command{Use: "config", Short: "Check a node's settings", Example: check.Example}
	cmd.AddCommand(check)
	return cmd
}
