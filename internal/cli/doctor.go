package cli

import (
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dunlin-faas/dunlin/node"
)

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what a node can enforce on this machine, and how to fix the rest",
		Long: "Say what a node can enforce on this machine, and how to fix the rest. It needs no running node.\n" +
			"Run it as the node would run: as the same user, and with the same settings. It takes every flag of 'dunlin node'.",
		Example: "  dunlin doctor --config node.yaml\n  sudo systemd-run --scope -p Delegate=yes dunlin doctor",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := node.LoadConfig(cmd.Flags(), os.Environ())
			if err != nil {
				return err
			}
			findings, err := node.Diagnose(cfg)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), findings)
			}
			out := newTable(cmd.OutOrStdout())
			for _, f := range findings {
				if f.OK {
					out.row("yes", f.Subject, f.Detail)
				} else {
					out.row("no", f.Subject, f.Detail)
					out.row(" ", " ", "fix: "+f.Fix)
				}
			}
			return out.Flush()
		},
	}
	node.AddFlags(cmd.Flags())
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		f.Hidden = !slices.Contains([]string{"config", "cgroups", "docker", "function-user", "isolation", "cluster-key-file"}, f.Name)
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
