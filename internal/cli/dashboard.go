package cli

import (
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

func newDashboardCommand() *cobra.Command {
	var t target
	var bare bool
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Print a link that opens the cluster's dashboard",
		Long: "Print a link to the node's dashboard, which shows the whole cluster. The link holds your token, so treat it\n" +
			"like a password; a read-only token is enough. With --no-token the page asks for the token instead.",
		Example: `  dunlin dashboard
  dunlin dashboard --node https://edge-1:8080 --no-token`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := t.admin()
			if err != nil {
				return err
			}
			var where adminapi.Dashboard
			if err := client.Do(cmd.Context(), http.MethodGet, adminapi.DashboardPath, nil, &where); err != nil {
				return withHint(err)
			}
			if bare {
				client.Token = ""
			}
			link, err := where.Link(client.URL, client.Token)
			if err != nil {
				return err
			}
			if t.json {
				return printJSON(cmd.OutOrStdout(), map[string]string{"url": link})
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), printable(link))
			return err
		},
	}
	t.addAdminFlags(cmd)
	cmd.Flags().BoolVar(&bare, "no-token", false, "leave the token out of the link")
	return cmd
}
