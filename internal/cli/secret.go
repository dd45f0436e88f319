package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
)

func newSecretCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:     "secret",
		Short:   "Set, list or remove the secrets that functions get as files",
		Example: "  dunlin secret set db-password --from-file password.txt\n  dunlin secret list",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	t.addAdminFlags(cmd)
	change := func(cmd *cobra.Command, method, name string, value []byte, outcome string) error {
		var accepted adminapi.Accepted
		if err := t.ask(cmd, method, adminapi.Named(adminapi.SecretsPath, name), value, &accepted); err != nil {
			return err
		}
		return t.say(cmd, accepted, "secret %s %s", name, outcome)
	}
	var file string
	set := &cobra.Command{
		Use:     "set NAME",
		Short:   "Set a secret from standard input, byte for byte; the functions that use it are restarted",
		Example: "  printf %s \"$PASSWORD\" | dunlin secret set db-password\n  dunlin secret set tls.key --from-file key.pem",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return errors.New("other users can see arguments; give the value on standard input or with --from-file")
			}
			return needs(1, 1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := manifest.CheckSecretName(args[0]); err != nil {
				return err
			}
			value, err := readSecret(cmd, file)
			if err != nil {
				return err
			}
			return change(cmd, http.MethodPut, args[0], value, "is set")
		},
	}
	set.Flags().StringVar(&file, "from-file", "", "read the value from this `file`")
	cmd.AddCommand(set, &cobra.Command{
		Use: "list", Short: "List the secrets, without their values", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var secrets []adminapi.Secret
			return t.show(cmd, adminapi.SecretsPath, &secrets, func() error {
				out := newTable(cmd.OutOrStdout(), "NAME", "UPDATED", "USED BY")
				for _, s := range secrets {
					out.row(s.Name, ago(s.Updated), listed(s.UsedBy))
				}
				return out.Flush()
			})
		},
	}, &cobra.Command{
		Use: "remove NAME", Short: "Remove a secret", Args: needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return change(cmd, http.MethodDelete, args[0], nil, "is removed")
		},
	})
	return cmd
}

func readSecret(cmd *cobra.Command, path string) ([]byte, error) {
	in := cmd.InOrStdin()
	if path != "" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	// The node has the limit for a secret; this one only bounds the reading.
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(in, adminapi.MaxBody+1)) }
	if file, ok := in.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		fd := int(file.Fd())
		state, err := term.GetState(fd)
		if err != nil {
			return nil, err
		}
		fmt.Fprint(cmd.ErrOrStderr(), "Value: ")
		defer func() {
			_ = term.Restore(fd, state) // After Ctrl-C, echo is still off.
			fmt.Fprintln(cmd.ErrOrStderr())
		}()
		read = func() ([]byte, error) { return term.ReadPassword(fd) }
	}
	// A read cannot be interrupted, so after Ctrl-C it ends with the process.
	var value []byte
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return nil, errors.New("interrupted; the secret is unchanged")
	case err := <-done:
		if len(value) > adminapi.MaxBody {
			return nil, errors.New("the value is too large for a secret; ship it in the function's files")
		}
		return value, err
	}
}
