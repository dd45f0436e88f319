package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
)

func newSecretCommand() *cobra.Command {
	var c changer
	t := &c.target
	cmd := &cobra.Command{
		Use:     "secret",
		Short:   "Set, list or remove the secrets that functions get as files",
		Example: "  dunlin secret set db-password --from-file password.txt\n  dunlin secret list",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	t.addAdminFlags(cmd)
	var file string
	set := &cobra.Command{
		Use:     "set NAME",
		Short:   "Set a secret from standard input, byte for byte; each app that uses it gets a release",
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
			return c.setSecret(cmd, args[0], value)
		},
	}
	set.Flags().StringVar(&file, "from-file", "", "read the value from this `file`")
	c.addWaitFlags(set)
	c.addForceFlag(set)
	cmd.AddCommand(set, &cobra.Command{
		Use: "list", Short: "List the secrets, without their values", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var secrets []adminapi.Secret
			return t.show(cmd, adminapi.SecretsPath, &secrets, func() error {
				out := newTable(cmd.OutOrStdout(), "NAME", "UPDATED", "USED BY")
				var notes []string
				for _, s := range secrets {
					out.row(s.Name, ago(s.Updated), listed(s.UsedBy))
					if len(s.Behind) > 0 {
						notes = append(notes, fmt.Sprintf("a former value of %s is still in use by %s, until it is set again", s.Name, strings.Join(s.Behind, ", ")))
					}
				}
				return out.flushWith(cmd.OutOrStdout(), notes)
			})
		},
	}, &cobra.Command{
		Use: "remove NAME", Short: "Remove a secret", Args: needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var accepted adminapi.Accepted
			if err := t.ask(cmd, http.MethodDelete, adminapi.Named(adminapi.SecretsPath, args[0]), nil, &accepted); err != nil {
				return err
			}
			return t.say(cmd, accepted, "secret %s is removed", args[0])
		},
	})
	return cmd
}

// setSecret follows the releases that the new value starts.
func (c *changer) setSecret(cmd *cobra.Command, name string, value []byte) error {
	client, err := c.deployer(cmd)
	if err != nil {
		return err
	}
	var accepted adminapi.Accepted
	if err := client.Admin.Do(cmd.Context(), http.MethodPut, adminapi.Named(adminapi.SecretsPath, name)+c.release.Query(), value, &accepted); err != nil {
		return withHint(err)
	}
	printNotes(cmd, accepted)
	ctx, cancel := context.WithTimeout(cmd.Context(), time.Duration(c.timeout))
	defer cancel()
	for _, release := range accepted.Releases {
		if !c.noWait {
			if _, failure := client.Wait(ctx, release); failure != nil {
				err = errors.Join(err, forTerminal(failure))
			}
		}
	}
	if err != nil {
		return err
	}
	return c.say(cmd, accepted, "secret %s is set", name)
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
