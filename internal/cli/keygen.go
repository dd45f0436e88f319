package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
)

func newKeygenCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "keygen [FILE]",
		Short:   "Make a cluster key",
		Long:    "Print a new cluster key, or write it to a new file that only you can read. Every node of a cluster needs the same key.",
		Example: "  dunlin keygen cluster.key",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key := clusterkey.Generate()
			result := map[string]string{"fingerprint": key.Fingerprint()}
			if len(args) == 0 {
				result["key"] = key.Encode()
			} else if err := writeNewKey(args[0], key); err != nil {
				return err
			}
			switch {
			case asJSON:
				return printJSON(cmd.OutOrStdout(), result)
			case len(args) == 0:
				_, err := fmt.Fprintln(cmd.OutOrStdout(), key.Encode())
				return err
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON: the fingerprint, and the key unless it goes to a file")
	return cmd
}

func writeNewKey(path string, key clusterkey.Key) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and a cluster may depend on it; remove it first if you want a new key", path)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, key.Encode())
	return errors.Join(err, file.Close())
}
