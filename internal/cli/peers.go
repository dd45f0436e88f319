package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

func newPeersCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:     "peers",
		Short:   "List the cluster's nodes, as one of them sees it",
		Example: "  dunlin peers --node 192.0.2.10:8080",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var cluster adminapi.Cluster
			return t.show(cmd, adminapi.PeersPath, &cluster, func() error { return printPeers(cmd, cluster) })
		},
	}
	t.addAdminFlags(cmd)
	return cmd
}

func printPeers(cmd *cobra.Command, cluster adminapi.Cluster) error {
	out := newTable(cmd.OutOrStdout(), "NAME", "ID", "GATEWAY", "STATE", "RUNNING", "QUEUED", "AS OF", "RTT", "FUNCTIONS")
	for _, p := range cluster.Peers {
		age := ""
		if p.Self {
			age = "(this node)"
		} else if p.Known {
			age = fmt.Sprintf("%.1fs ago", p.AgeMS/1000)
		}
		running, queued := loadOf(p.Known, p.Slots, p.Running, p.Queued)
		out.row(p.Name, p.ID, p.Gateway, p.State, running, queued, age, millis(p.RTTMS), listed(p.Functions))
	}
	err := out.Flush()
	if cluster.JoinError != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "this node cannot join:", printable(cluster.JoinError))
	}
	return err
}
