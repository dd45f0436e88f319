package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

func newBackupCommand() *cobra.Command {
	var t target
	var dataDir string
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save a node's data directory",
		Long: "Save a running node's data directory, or with --data-dir a stopped node's, to a new file; - is standard output.\n" +
			"The backup lacks the cluster key, without which its secrets cannot be read.",
		Example: "  dunlin backup n0.tar.gz --node http://192.0.2.10:8080\n  dunlin backup n0.tar.gz --data-dir /var/lib/dunlin",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			write := func(w io.Writer) error { return t.downloadBackup(cmd, w) }
			if dataDir != "" {
				write = func(w io.Writer) error { return datadir.BackupStopped(w, dataDir) }
			}
			err := saveBackup(cmd, args[0], write, t.json)
			if errors.Is(err, datadir.ErrLocked) {
				return fmt.Errorf("a node is running in %s; back it up through --node in place of --data-dir", dataDir)
			}
			return err
		},
	}
	t.addAdminFlags(cmd)
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "the data directory of a node that is not running")
	cmd.MarkFlagsMutuallyExclusive("node", "data-dir")
	return cmd
}

func (t *target) downloadBackup(cmd *cobra.Command, w io.Writer) error {
	client, err := t.admin()
	if err != nil {
		return err
	}
	backup, err := client.Backup(cmd.Context())
	if err != nil {
		return withHint(err)
	}
	defer backup.Close()
	_, err = datadir.CheckBackup(io.TeeReader(backup, w))
	return err
}

// saveBackup gives the file its name only once it is whole.
func saveBackup(cmd *cobra.Command, path string, write func(io.Writer) error, asJSON bool) error {
	if path == "-" {
		if term.IsTerminal(int(os.Stdout.Fd())) {
			return errors.New("a backup is not text; name a file, or redirect the output")
		}
		return write(cmd.OutOrStdout())
	}
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists; remove it first, or choose another name", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600))
	if err != nil {
		return fmt.Errorf("cannot create %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer file.Cleanup() //nolint:errcheck // It does nothing after the rename.
	if err := write(file); err != nil {
		return err
	}
	bytes, err := file.Seek(0, io.SeekCurrent)
	if err = errors.Join(err, file.CloseAtomicallyReplace()); err != nil {
		return err
	}
	if asJSON {
		return printJSON(cmd.OutOrStdout(), map[string]any{"file": path, "bytes": bytes})
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "wrote %s (%s)\n", path, size(bytes))
	return err
}

func newRestoreCommand() *cobra.Command {
	var dataDir string
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty data directory from a backup",
		Long: "Fill a new or empty data directory from a backup; - is standard input.\n" +
			"The node that starts there takes the place of the one that was backed up, which must not run again.",
		Example: "  dunlin restore n0.tar.gz --data-dir /var/lib/dunlin",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if dataDir = cmp.Or(dataDir, os.Getenv("DUNLIN_DATA_DIR"), config.Default().DataDir); dataDir == "" {
				return badUsage("name the directory to fill with --data-dir")
			}
			backup := cmd.InOrStdin()
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer file.Close()
				backup = file
			}
			m, err := datadir.Restore(backup, dataDir)
			if err != nil {
				return fmt.Errorf("cannot restore %s: %w", args[0], err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "restored node %s, as of %s, to %s\n", m.NodeID, m.Created.Format(time.RFC3339), dataDir)
			return err
		},
	}
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "the directory to fill (default $DUNLIN_DATA_DIR, or that of a node with no settings)")
	return cmd
}
