package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/clusterkey"
)

func newKeygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "keygen [FILE]",
		Short:   "Make a cluster key",
		Long:    "Print a new cluster key, or write it to a new file that only you can read. Every node of a cluster needs the same key.",
		Example: "  dunlin keygen cluster.key",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key := clusterkey.Generate().Encode()
			if len(args) == 0 {
				_, err := fmt.Fprintln(cmd.OutOrStdout(), key)
				return err
			}
			file, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists, and a cluster may depend on it; remove it first if you want a new key", args[0])
			}
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(file, key)
			return errors.Join(err, file.Close())
		},
	}
}
