package cli

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
)

func newPauseCommand() *cobra.Command {
	return newStatusCommand("pause", "Freeze an app's instances; its calls get a 503", http.MethodPost, "/pause")
}

func newResumeCommand() *cobra.Command {
	return newStatusCommand("resume", "Let a paused app run again", http.MethodPost, "/resume")
}

func newKillCommand() *cobra.Command {
	return newStatusCommand("kill", "Stop an app on every node, and remove its functions", http.MethodDelete, "")
}

func newPromoteCommand() *cobra.Command {
	return newStatusCommand("promote", "Give all calls to an app's canary, or other revision on trial", http.MethodPost, "/promote")
}

func newRestartCommand() *cobra.Command {
	var c changer
	cmd := &cobra.Command{
		Use: "restart APP", Short: "Replace an app's instances with new ones, and fail no call", Example: "  dunlin restart gallery", Args: needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.change(cmd, http.MethodPost, adminapi.Named(adminapi.AppsPath, args[0])+"/restart"+c.release.Query(), nil)
		},
	}
	c.addChangeFlags(cmd)
	c.addForceFlag(cmd)
	return cmd
}

func newStatusCommand(verb, short, method, suffix string) *cobra.Command {
	var c changer
	cmd := &cobra.Command{
		Use: verb + " APP", Short: short, Example: "  dunlin " + verb + " gallery", Args: needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.change(cmd, method, adminapi.Named(adminapi.AppsPath, args[0])+suffix, nil)
		},
	}
	c.addChangeFlags(cmd)
	return cmd
}

func newRollbackCommand() *cobra.Command {
	var c changer
	var to adminapi.Rollback
	cmd := &cobra.Command{
		Use:     "rollback APP",
		Short:   "Return an app to its last good revision, or another that is kept",
		Example: "  dunlin rollback gallery\n  dunlin rollback gallery --to 3",
		Args:    needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("to") && to.Revision < 1 {
				return badUsage("--to takes a revision from 1 up; 'dunlin apps APP' lists those that are kept")
			}
			return c.change(cmd, http.MethodPost, adminapi.Named(adminapi.AppsPath, args[0])+"/rollback", to)
		},
	}
	c.addChangeFlags(cmd)
	cmd.Flags().IntVar(&to.Revision, "to", 0, "the `revision` (default: the last good one before the latest deploy)")
	return cmd
}

func newScaleCommand() *cobra.Command {
	var c changer
	cmd := &cobra.Command{
		Use:     "scale FUNCTION N|MIN..MAX",
		Short:   "Set a function's replicas, until its app's next deploy",
		Example: "  dunlin scale thumb 3      # exactly three\n  dunlin scale thumb 1..4   # by demand\n  dunlin scale thumb 0      # as 0..1: none while idle",
		Args:    needs(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			low, high, err := parseReplicas(args[1])
			if err != nil {
				return err
			}
			return c.change(cmd, http.MethodPost, adminapi.ScalePath, adminapi.Scale{Function: args[0], Min: low, Max: high})
		},
	}
	c.addChangeFlags(cmd)
	return cmd
}

func parseReplicas(text string) (low, high int, err error) {
	first, second, isRange := strings.Cut(text, "..")
	low, err = strconv.Atoi(first)
	if high = max(low, 1); isRange && err == nil {
		high, err = strconv.Atoi(second)
	}
	if err != nil || low < 0 || high < max(low, 1) || high > manifest.MaxReplicas {
		return 0, 0, badUsage("%.40q is not a number of replicas; give one from 0 to %d, or a rising range such as 1..4", text, manifest.MaxReplicas)
	}
	return low, high, nil
}
