package cli

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

// completionTimeout keeps a shell from hanging on a node that is down.
const completionTimeout = time.Second

// addCompletions completes a command's first argument from the cluster, if its usage
// line calls it APP, FUNCTION, NAME or NODE.
func addCompletions(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		addCompletions(sub)
	}
	words := strings.Fields(cmd.Use)
	if len(words) < 2 || cmd.ValidArgsFunction != nil {
		return
	}
	kinds := strings.Split(strings.Trim(words[1], "[]"), "|")
	if cmd.Name() == "invoke" {
		kinds = []string{"FUNCTION"}
	}
	if !slices.ContainsFunc(kinds, func(kind string) bool { return kind == "APP" || kind == "FUNCTION" || kind == "NODE" }) {
		return
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return clusterNames(cmd, kinds), cobra.ShellCompDirectiveNoFileComp
	}
}

// clusterNames offers nothing if the node cannot be asked.
func clusterNames(cmd *cobra.Command, kinds []string) (names []string) {
	flag := func(name string) string {
		value, _ := cmd.Flags().GetString(name)
		return value
	}
	t := target{node: flag("node"), caFile: flag("ca-file"), tokenFile: flag("admin-token-file"), keyFile: flag("cluster-key-file")}
	client, err := t.admin()
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	var apps []adminapi.App
	if slices.Contains(kinds, "APP") && client.Do(ctx, http.MethodGet, adminapi.AppsPath, nil, &apps) == nil {
		for _, app := range apps {
			names = append(names, app.Name)
		}
	}
	var cluster adminapi.Cluster
	_ = client.Do(ctx, http.MethodGet, adminapi.PeersPath, nil, &cluster)
	for _, p := range cluster.Peers {
		if slices.Contains(kinds, "FUNCTION") {
			names = append(names, p.Functions...)
		}
		// A node names itself, and some shells expand what they are offered.
		if slices.Contains(kinds, "NODE") && !strings.ContainsAny(p.Name, " \t$`'\"\\;&|<>(){}*?!") {
			names = append(names, printable(p.Name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
