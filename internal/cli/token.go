package cli

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

func newTokenCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Print the admin token, or create, list and remove scoped tokens",
		Example: `  curl -H "Authorization: Bearer $(dunlin token)" http://127.0.0.1:8080/system/peers
  dunlin token create shop-ci --app 'shop-*' --expires 90d
  dunlin token create prometheus --read-only`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token, err := t.token()
			if err != nil {
				return err
			}
			return t.say(cmd, map[string]string{"token": token}, "%s", token)
		},
	}
	t.addAdminFlags(cmd)
	cmd.AddCommand(newTokenCreateCommand(&t), &cobra.Command{
		Use: "list", Short: "List the scoped tokens, without their secrets", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var tokens []adminapi.Token
			return t.show(cmd, adminapi.TokensPath, &tokens, func() error {
				out := newTable(cmd.OutOrStdout(), "NAME", "APPS", "CAN", "CREATED", "EXPIRES")
				for _, token := range tokens {
					apps, can := "all", "deploy"
					if len(token.Apps) > 0 {
						apps = strings.Join(token.Apps, ",")
					}
					if token.ReadOnly {
						can = "read"
					}
					out.row(token.Name, apps, can, ago(token.Created), expiryText(token.Expires))
				}
				return out.Flush()
			})
		},
	}, &cobra.Command{
		Use: "remove NAME", Short: "Revoke a scoped token, and end the requests that are open with it", Args: needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var accepted adminapi.Accepted
			if err := t.ask(cmd, http.MethodDelete, adminapi.Named(adminapi.TokensPath, args[0]), nil, &accepted); err != nil {
				return err
			}
			return t.say(cmd, accepted, "token %s is removed", args[0])
		},
	})
	return cmd
}

func newTokenCreateCommand(t *target) *cobra.Command {
	var token adminapi.Token
	var expires string
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Print a new token for some apps and their secrets, or one that only reads",
		Long: "Print a new token, which is shown only now. Use it in place of the admin token, with faas-cli too. Changes that it\n" +
			"makes are recorded under NAME. With both --app and --read-only it only reads, and only those apps.",
		Example: "  dunlin token create shop-ci --app shop --app 'shop-*' --expires 90d\n  dunlin token create prometheus --read-only",
		Args:    needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if token.Name = args[0]; len(token.Apps) == 0 && !token.ReadOnly {
				return badUsage("say what the token is for, with --app PATTERN or --read-only")
			}
			if cmd.Flags().Changed("expires") {
				life, err := parseLifetime(expires)
				if err != nil {
					return err
				}
				token.Expires = time.Now().Add(life)
			}
			if err := t.ask(cmd, http.MethodPost, adminapi.TokensPath, token, &token); err != nil {
				return err
			}
			return t.say(cmd, token, "%s", token.Secret)
		},
	}
	// A slice flag would take --app "" for no apps, which for a read-only token means all.
	cmd.Flags().StringArrayVar(&token.Apps, "app", nil, "an app's name, or a `pattern` in which * stands for any text; may be repeated")
	cmd.Flags().BoolVar(&token.ReadOnly, "read-only", false, "change nothing; without --app it also opens /metrics and the dashboard")
	cmd.Flags().StringVar(&expires, "expires", "", "how long it lasts, as a `duration` such as 12h or 90d (default: until it is removed)")
	return cmd
}

func parseLifetime(text string) (time.Duration, error) {
	life, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		life = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || life <= 0 {
		return 0, badUsage("--expires is %.40q; give a time above zero, such as 30m, 12h or 90d", text)
	}
	return life, nil
}

func expiryText(expires time.Time) string {
	switch left := time.Until(expires); {
	case expires.IsZero():
		return "never"
	case left > 0:
		return fmt.Sprint("in ", span(left.Seconds()))
	}
	return "expired"
}
