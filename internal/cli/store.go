package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

func newStoreCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:     "store",
		Short:   "Show where acknowledged work is kept, and what is not redundant",
		Example: "  dunlin store\n  dunlin store recover",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var store adminapi.Store
			if err := t.show(cmd, adminapi.StorePath, &store, func() error { return printStore(cmd.OutOrStdout(), store) }); err != nil {
				return err
			}
			return leftOut(store.Failures)
		},
	}
	t.addAdminFlags(cmd)
	cmd.AddCommand(newRecoverCommand(&t))
	return cmd
}

func printStore(w io.Writer, store adminapi.Store) error {
	out := newTable(w, "GROUP", "KIND", "HOME", "STATE", "LEADER", "COPIES", "REASON")
	var notes []string
	for _, g := range store.Groups {
		if out.row(g.ID, g.Kind, g.Home, g.State, g.Leader, listed(g.Copies), g.Reason); g.Stranded {
			notes = []string{"A group without a majority waits for its nodes. If they are lost for good, run 'dunlin store recover'."}
		}
	}
	return out.flushWith(w, notes)
}

func newRecoverCommand(t *target) *cobra.Command {
	var recovery adminapi.StoreRecovery
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Go on without copies that are lost for good",
		Long: "Take each group that has no majority on from its best remaining copy. Without --force it only says what it would do.\n" +
			"The missing nodes must be gone, and not just cut off: what only they have is given up.",
		Example: "  dunlin store recover\n  dunlin store recover --force",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var store adminapi.Store
			err := t.ask(cmd, http.MethodPost, adminapi.StoreRecoverPath, recovery, &store)
			switch {
			case err != nil:
				return err
			case t.json:
				err = printJSON(cmd.OutOrStdout(), store)
			case len(store.Groups) > 0 || len(store.Failures) == 0:
				err = printRecovery(cmd.OutOrStdout(), store, recovery.Force)
			}
			if len(store.Failures) > 0 {
				err = errors.Join(err, errors.New(printable(strings.Join(store.Failures, "; "))))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&recovery.Force, "force", false, "do it")
	return cmd
}

func printRecovery(w io.Writer, store adminapi.Store, done bool) error {
	if len(store.Groups) == 0 {
		_, err := fmt.Fprintln(w, "there is no group to recover")
		return err
	}
	out := newTable(w, "GROUP", "KIND", "HOME", "FROM THE COPY ON", "LAST WRITTEN", "MISSING")
	for _, g := range store.Groups {
		written := "unknown"
		if !g.Written.IsZero() {
			written = fmt.Sprintf("%s (%s)", g.Written.Format(time.RFC3339), ago(g.Written))
		}
		out.row(g.ID, g.Kind, g.Home, g.Leader, written, g.Reason)
	}
	notes := []string{"What a group acknowledged after its copy was last written may be missing, and work that it finished since may run again."}
	if done {
		return out.flushWith(w, append(notes, fmt.Sprint(len(store.Groups), " recovered.")))
	}
	return out.flushWith(w, append(notes, "Nothing has changed. If the missing copies are lost for good, run this with --force."))
}
