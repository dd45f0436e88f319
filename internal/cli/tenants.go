package cli

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/spec/tenant"
)

func newSharesCommand() *cobra.Command {
	var t target
	var all bool
	cmd := &cobra.Command{
		Use:   "shares",
		Short: "Show what each tenant has lately used, against its share",
		Long: "Show what each tenant has lately used in the whole cluster. ENTITLED is its part if\n" +
			"all the tenants that have usage want more. Seconds are decayed by their age.",
		Example: "  dunlin shares\n  dunlin shares --all",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var shares adminapi.Shares
			return t.show(cmd, adminapi.SharesPath, &shares, func() error {
				out := newTable(cmd.OutOrStdout(), "TENANT", "SHARES", "ENTITLED", "USED", "SLOT-S", "CORE-S", "MB-S", "SYNERGY")
				var notes []string
				idle := 0
				for _, s := range shares.Tenants {
					if s.Cost == 0 && !all {
						idle++
						continue
					}
					out.row(s.Tenant, fmt.Sprintf("%g/%g", s.ProjectShare, s.UserShare), fmt.Sprintf("%.1f%%", 100*s.Entitled), fmt.Sprintf("%.1f%%", 100*s.Used),
						fmt.Sprintf("%.2f", s.SlotSeconds), fmt.Sprintf("%.2f", s.CoreSeconds), fmt.Sprintf("%.0f", s.MegabyteSeconds), s.Priority)
				}
				if idle > 0 {
					notes = append(notes, fmt.Sprintf("idle tenants: %d; --all lists them", idle))
				}
				if len(shares.Silent) > 0 {
					notes = append(notes, "no answer from "+listed(shares.Silent)+"; their last reports are used")
				}
				return out.flushWith(cmd.OutOrStdout(), notes)
			})
		},
	}
	t.addAdminFlags(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "also list tenants with no recent usage")
	return cmd
}

func newTenantCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:   "tenant",
		Short: "Give projects and their users shares and API keys",
		Example: "  dunlin tenant set research --share 30\n  dunlin tenant set research/ada --share 2\n" +
			"  dunlin tenant key create research/ada",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	t.addAdminFlags(cmd)
	change := func(cmd *cobra.Command, method, name string, body any, outcome string) error {
		if err := tenant.Check(name); err != nil {
			return err
		}
		var accepted adminapi.Accepted
		if err := t.ask(cmd, method, adminapi.TenantsPath+"/"+name, body, &accepted); err != nil {
			return err
		}
		return t.say(cmd, accepted, "%s %s", name, outcome)
	}
	var share float64
	set := &cobra.Command{
		Use: "set PROJECT[/USER]", Aliases: []string{"add"}, Args: needs(1, 1),
		Short: "Set a project's share of the cluster, or a user's of its project",
		RunE: func(cmd *cobra.Command, args []string) error {
			if math.IsNaN(share) || math.IsInf(share, 0) {
				return badUsage("--share is %v; give a number", share)
			}
			return change(cmd, http.MethodPut, args[0], adminapi.Tenant{Share: share}, "has the share: "+shareText(share))
		},
	}
	set.Flags().Float64Var(&share, "share", 0, "its weight among its peers; 0 for the nodes' share_default")
	cmd.AddCommand(set, newKeyCommand(&t), &cobra.Command{
		Use: "list", Short: "List the projects and users that have been set", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var tenants []adminapi.Tenant
			return t.show(cmd, adminapi.TenantsPath, &tenants, func() error {
				out := newTable(cmd.OutOrStdout(), "TENANT", "SHARE")
				for _, each := range tenants {
					out.row(each.Name, shareText(each.Share))
				}
				return out.Flush()
			})
		},
	}, &cobra.Command{
		Use: "remove PROJECT[/USER]", Short: "Put a project or user back to the default share", Args: needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return change(cmd, http.MethodDelete, args[0], nil, "is removed")
		},
	})
	return cmd
}

func shareText(share float64) string {
	if share == 0 {
		return "default"
	}
	return fmt.Sprint(share)
}

func newKeyCommand(t *target) *cobra.Command {
	cmd := &cobra.Command{
		Use: "key", Short: "Create, list or revoke the API keys that identify tenants", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var functions []string
	create := &cobra.Command{
		Use: "create PROJECT[/USER]", Short: "Print a new key; from then on a bare X-Dunlin-Tenant header is refused", Args: needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var key adminapi.Key
			if err := t.ask(cmd, http.MethodPost, adminapi.KeysPath, adminapi.Key{Tenant: args[0], Functions: functions}, &key); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Key %s is shown only now. Calls send it in X-Dunlin-Key.\n", printable(key.ID))
			return t.say(cmd, key, "%s", key.Secret)
		},
	}
	create.Flags().StringArrayVar(&functions, "function", nil, "let it call only this function, or those that fit a `pattern` with *; may be repeated")
	cmd.AddCommand(create, &cobra.Command{
		Use: "list", Short: "List the keys by ID", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var keys []adminapi.Key
			return t.show(cmd, adminapi.KeysPath, &keys, func() error {
				out := newTable(cmd.OutOrStdout(), "ID", "TENANT", "CREATED", "FUNCTIONS")
				for _, key := range keys {
					out.row(key.ID, key.Tenant, ago(key.Created), cmp.Or(strings.Join(key.Functions, ","), "all"))
				}
				return out.Flush()
			})
		},
	}, &cobra.Command{
		Use: "revoke ID", Short: "Revoke a key", Args: needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var accepted adminapi.Accepted
			if err := t.ask(cmd, http.MethodDelete, adminapi.Named(adminapi.KeysPath, args[0]), nil, &accepted); err != nil {
				return err
			}
			return t.say(cmd, accepted, "key %s is revoked", args[0])
		},
	})
	return cmd
}
