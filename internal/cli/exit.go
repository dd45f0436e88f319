package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
)

// The exit statuses. Scripts branch on them, so they never change.
const (
	exitFailed = 1 + iota
	exitUsage
	exitUnreachable
	exitDenied
	exitNotFound
	exitTryAgain
)

const exitHelp = `Exit status: 0 done, 1 failed, 2 bad usage, 3 the node cannot be reached, 4 not allowed,
5 no such thing, 6 the cluster cannot take it now.`

// runError is one that a command returned once it had started. Any other is cobra's,
// about the command line.
type runError struct{ error }

func (e runError) Unwrap() error { return e.error }

// statusError is a fault that a command found itself, where neither cobra nor a node's
// answer gives the exit status.
type statusError struct {
	error
	status int
}

func badUsage(format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), exitUsage}
}

func noSuch(format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), exitNotFound}
}

// markRunErrors also makes a misspelt subcommand an error, where cobra prints help.
func markRunErrors(cmd *cobra.Command) {
	if cmd.HasParent() && !cmd.Runnable() {
		cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := run(cmd, args); err != nil {
				return runError{err}
			}
			return nil
		}
	}
	for _, sub := range cmd.Commands() {
		markRunErrors(sub)
	}
}

// explainExit returns the status for a command's error, and the error to print.
func explainExit(cmd *cobra.Command, err error) (int, error) {
	if _, ran := errors.AsType[runError](err); !ran {
		return exitUsage, fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())
	}
	if _, ok := errors.AsType[*url.Error](err); ok && cmd.Context().Err() == nil {
		return exitUnreachable, err
	}
	if errors.Is(err, errToken) {
		return exitDenied, err
	}
	if own, ok := errors.AsType[statusError](err); ok {
		return own.status, err
	}
	if fault, ok := errors.AsType[*httperr.Error](err); ok {
		switch fault.Status {
		case http.StatusUnauthorized, http.StatusForbidden:
			return exitDenied, err
		case http.StatusNotFound:
			return exitNotFound, err
		case http.StatusServiceUnavailable:
			return exitTryAgain, err
		}
	}
	return exitFailed, err
}
