package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/adminapi"
	"github.com/dunlin-faas/dunlin/internal/deploy"
)

func newDeployCommand() *cobra.Command {
	var c changer
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "deploy FILE|FOLDER",
		Short: "Deploy an app to the whole cluster, or update it",
		Long: "Deploy the app in a manifest, or in a folder's app.yaml, through any node, and wait until it is ready.\n" +
			"An update replaces instances gradually, and halts if a new one fails.",
		Example: "  dunlin deploy deploy/examples/shell\n  dunlin deploy app.yaml --dry-run",
		Args:    needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			app, err := deploy.Load(args[0])
			if err != nil {
				return err
			}
			client, err := c.deployer(cmd)
			if err != nil {
				return err
			}
			if dryRun {
				plan, err := client.Plan(cmd.Context(), app)
				if err != nil {
					return withHint(err)
				}
				if c.json {
					return printJSON(cmd.OutOrStdout(), plan)
				}
				return printPlan(cmd.OutOrStdout(), plan)
			}
			accepted, err := client.Deploy(cmd.Context(), app)
			if err != nil {
				return withHint(err)
			}
			return c.follow(cmd, client, accepted)
		},
	}
	c.addChangeFlags(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the plan, and change nothing")
	return cmd
}

func printPlan(w io.Writer, plan adminapi.Plan) error {
	if len(plan.Actions)+len(plan.Pending) == 0 {
		_, err := fmt.Fprintln(w, "no instance would change")
		return err
	}
	out := newTable(w, "ACTION", "FUNCTION", "NODE", "REASON")
	for _, a := range plan.Actions {
		if a.To != "" {
			a.Node += " -> " + a.To
		}
		out.row(a.Kind, a.Function, a.Node, a.Reason)
	}
	for _, p := range plan.Pending {
		out.row(fmt.Sprintf("%d pending", p.Count), p.Function, "", p.Reason)
	}
	return out.Flush()
}
