package cli

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/learner"
)

func newPolicyCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:     "policy",
		Short:   "Show or change what routes a running node's calls",
		Example: "  dunlin policy\n  dunlin policy set power-of-n\n  dunlin policy shadow learn\n  dunlin policy export learned.json",
		Long:    "Show what routes a running node's calls. A change applies to that one node, at once, until it stops.",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return t.routing(cmd, http.MethodGet, adminapi.PolicyPath, nil)
		},
	}
	t.addAdminFlags(cmd)
	change := func(cmd *cobra.Command, change adminapi.RoutingChange) error {
		return t.routing(cmd, http.MethodPatch, adminapi.PolicyPath, change)
	}
	cmd.AddCommand(&cobra.Command{
		Use: "set NAME [KEY=VALUE...]", Short: "Change the policy: " + strings.Join(learner.Names(), ", "), Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options, err := parseOptions(args[1:])
			if err != nil {
				return fmt.Errorf("option %w", err)
			}
			return change(cmd, adminapi.RoutingChange{Policy: &args[0], Options: options})
		},
	}, &cobra.Command{
		Use: "learner ADDRESS|off", Short: "Ask a plug-in in the policy's place", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return change(cmd, adminapi.RoutingChange{Learner: unlessOff(args[0])})
		},
	}, &cobra.Command{
		Use: "shadow NAME|ADDRESS|off", Short: "Ask and score a policy or plug-in without obeying it", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return change(cmd, adminapi.RoutingChange{Shadow: unlessOff(args[0])})
		},
	}, &cobra.Command{
		Use: "export [FILE]", Short: "Write out what the policy, or the plug-in, has learned", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var state []byte
			if err := t.ask(cmd, http.MethodGet, adminapi.StatePath, nil, &state); err != nil {
				return err
			}
			if len(args) == 1 {
				return renameio.WriteFile(args[0], state, 0o644)
			}
			_, err := cmd.OutOrStdout().Write(state)
			return err
		},
	}, &cobra.Command{
		Use: "import FILE", Short: "Replace what it has learned by an export, from any node or the simulator", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			state, err := os.ReadFile(args[0])
			if err != nil {
				return err
			}
			return t.routing(cmd, http.MethodPut, adminapi.StatePath, state)
		},
	})
	return cmd
}

func unlessOff(value string) *string {
	if value == "off" {
		value = ""
	}
	return &value
}

func parseOptions(pairs []string) (map[string]string, error) {
	options := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, badUsage("%.80q: write it as key=value", pair)
		}
		options[key] = value
	}
	return options, nil
}

// routing calls a route that answers with the routing in force, and prints that.
func (t *target) routing(cmd *cobra.Command, method, path string, in any) error {
	var status adminapi.RoutingStatus
	if err := t.ask(cmd, method, path, in, &status); err != nil {
		return err
	}
	if t.json {
		return printJSON(cmd.OutOrStdout(), status)
	}
	return printRouting(cmd.OutOrStdout(), status)
}

func printRouting(w io.Writer, status adminapi.RoutingStatus) error {
	out := newTable(w)
	policy := strings.TrimSpace(status.Policy + " " + pairs(status.Options))
	if status.Learner != "" {
		policy += " (the plug-in decides while it answers; `dunlin policy learner off` ends that)"
	}
	out.row("policy", policy)
	out.row("learner", status.Learner+linkState(status.LearnerLink))
	out.row("shadow", status.Shadow+linkState(status.ShadowLink))
	if score := status.ShadowScore; score != nil {
		out.row("  chose", pairs(score.Actions))
		out.row("  agreed", tally(score.Agreed))
		out.row("  differed", tally(score.Differed))
		out.row("  unanswered", score.Unanswered)
	}
	return out.Flush()
}

func pairs[V any](values map[string]V) string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		texts = append(texts, fmt.Sprintf("%s=%v", key, values[key]))
	}
	return strings.Join(texts, " ")
}

func linkState(link *adminapi.Link) string {
	switch {
	case link == nil:
		return ""
	case !link.Connected && link.LastError == "":
		return " (connecting)"
	case !link.Connected:
		return " (down: " + link.LastError + ")"
	case link.Slow:
		return " (" + link.Name + ", too slow to use)"
	}
	return " (" + link.Name + ", connected)"
}

func tally(t adminapi.Tally) string {
	if t.Calls == 0 {
		return "0 calls"
	}
	n := float64(t.Calls)
	return fmt.Sprintf("%d calls, %.1f%% on time, mean reward %.3f", t.Calls, 100*float64(t.OnTime)/n, t.Reward/n)
}
