package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

func newLogsCommand() *cobra.Command {
	var t target
	var follow bool
	var tail int
	cmd := &cobra.Command{
		Use:     "logs APP|FUNCTION",
		Short:   "Show the output of an app or a function, from all nodes",
		Example: "  dunlin logs gallery --follow\n  dunlin logs thumb --tail 20",
		Long:    "Show the output of an app or a function, from all nodes. With --json, each line is one object.",
		Args:    needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if tail < 0 {
				return badUsage("--tail takes a number of lines, 0 or more")
			}
			client, err := t.admin()
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			err = client.Logs(cmd.Context(), args[0], tail, follow, func(line adminapi.LogLine) error {
				if t.json {
					return json.NewEncoder(out).Encode(line)
				}
				_, err := fmt.Fprintln(out, printableOutput(fmt.Sprintf("%s %s@%s %s | %s",
					line.Time.Local().Format(time.DateTime+".000"), line.Function, line.Node, line.Stream, line.Text)))
				return err
			})
			switch {
			case follow && errors.Is(cmd.Context().Err(), context.Canceled):
				err = nil // Ctrl-C is the way to stop following.
			case follow && err == nil:
				return errors.New("the node ended the log; it may be stopping")
			}
			return withHint(err)
		},
	}
	t.addAdminFlags(cmd)
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on showing new lines")
	cmd.Flags().IntVar(&tail, "tail", 100, "how many earlier `lines` to show")
	return cmd
}

func newEventsCommand() *cobra.Command {
	var t target
	var limit int
	cmd := &cobra.Command{
		Use:     "events [APP]",
		Short:   "Show what has happened to apps, on all nodes",
		Example: "  dunlin events\n  dunlin events gallery --limit 20",
		Args:    needs(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if limit < 1 {
				return badUsage("--limit takes a number of events, 1 or more")
			}
			query := url.Values{"limit": {strconv.Itoa(limit)}}
			if len(args) == 1 {
				query.Set("app", args[0])
			}
			var events []adminapi.Event
			return t.show(cmd, adminapi.EventsPath+"?"+query.Encode(), &events, func() error {
				out := newTable(cmd.OutOrStdout(), "TIME", "NODE", "APP", "FUNCTION", "KIND", "BY", "MESSAGE")
				for _, e := range events {
					if e.Cause != "" {
						e.Message += " (cause: " + e.Cause + ")"
					}
					out.row(e.Time.Local().Format(time.DateTime), e.Node, e.App, e.Function, e.Kind, e.Author, e.Message)
				}
				return out.Flush()
			})
		},
	}
	t.addAdminFlags(cmd)
	cmd.Flags().IntVar(&limit, "limit", 100, "how many of the latest `events` to show")
	return cmd
}
