package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

func newLogsCommand() *cobra.Command {
	var t target
	var when periodFlags
	var q adminapi.LogQuery
	cmd := &cobra.Command{
		Use:     "logs APP|FUNCTION",
		Short:   "Show the output of an app or a function, from all nodes",
		Example: "  dunlin logs gallery --follow\n  dunlin logs thumb --tail 20\n  dunlin logs gallery --since 2h\n  dunlin logs gallery --crashes",
		Long: `Show the output of an app or a function, from all nodes. Each keeps its own on disk,
across restarts. With --json, each line is one object.`,
		Args: needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if q.Tail < 0 {
				return badUsage("--tail takes a number of lines, 0 or more")
			}
			var err error
			if q.Period, err = when.period(time.Now()); err != nil {
				return err
			}
			if q.Follow && !q.Until.IsZero() {
				return badUsage("--follow cannot be used with --until")
			}
			if !q.Since.IsZero() && !cmd.Flags().Changed("tail") {
				q.Tail = -1
			}
			client, err := t.admin()
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			err = client.Logs(cmd.Context(), args[0], q, func(line adminapi.LogLine) error {
				if t.json {
					return json.NewEncoder(out).Encode(line)
				}
				_, err := fmt.Fprintln(out, printableOutput(fmt.Sprintf("%s %s@%s %s | %s",
					line.Time.Local().Format(time.DateTime+".000"), line.Function, line.Node, line.Stream, line.Text)))
				return err
			})
			switch {
			case q.Follow && errors.Is(cmd.Context().Err(), context.Canceled):
				err = nil // Ctrl-C is the way to stop following.
			case q.Follow && err == nil:
				return errors.New("the node ended the log; it may be stopping")
			}
			return withHint(err)
		},
	}
	t.addAdminFlags(cmd)
	cmd.Flags().BoolVarP(&q.Follow, "follow", "f", false, "go on showing new lines")
	cmd.Flags().IntVar(&q.Tail, "tail", 100, "how many earlier `lines` to show; with --since, all unless it is given")
	cmd.Flags().BoolVar(&q.Crashes, "crashes", false, "show only failures, each with the lines that led up to it")
	when.add(cmd)
	return cmd
}

func newEventsCommand() *cobra.Command {
	var t target
	var when periodFlags
	var limit int
	cmd := &cobra.Command{
		Use:     "events [APP]",
		Short:   "Show what has happened to apps, on all nodes",
		Example: "  dunlin events\n  dunlin events gallery --limit 20\n  dunlin events --since 1d",
		Args:    needs(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if limit < 1 {
				return badUsage("--limit takes a number of events, 1 or more")
			}
			period, err := when.period(time.Now())
			if err != nil {
				return err
			}
			if !period.Since.IsZero() && !cmd.Flags().Changed("limit") {
				limit = adminapi.MaxEvents
			}
			query := period.Query()
			query.Set("limit", strconv.Itoa(limit))
			if len(args) == 1 {
				query.Set("app", args[0])
			}
			var events []adminapi.Event
			err = t.show(cmd, adminapi.EventsPath+"?"+query.Encode(), &events, func() error {
				out := newTable(cmd.OutOrStdout(), "TIME", "NODE", "APP", "FUNCTION", "KIND", "BY", "MESSAGE")
				for _, e := range events {
					if e.Cause != "" {
						e.Message += " (cause: " + e.Cause + ")"
					}
					out.row(e.Time.Local().Format(time.DateTime), e.Node, e.App, e.Function, e.Kind, e.Author, e.Message)
				}
				return out.Flush()
			})
			if len(events) == adminapi.MaxEvents {
				fmt.Fprintf(cmd.ErrOrStderr(), "These are the latest %d. For earlier ones, add --until %s\n", len(events), events[0].Time.Format(time.RFC3339Nano))
			}
			return err
		},
	}
	t.addAdminFlags(cmd)
	cmd.Flags().IntVar(&limit, "limit", 100, "how many of the latest `events` to show; with --since, up to 10000 unless it is given")
	when.add(cmd)
	return cmd
}
