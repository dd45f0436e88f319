package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

const clearScreen = "\x1b[H\x1b[2J"

func newTopCommand() *cobra.Command {
	var t target
	var once bool
	var every time.Duration
	cmd := &cobra.Command{
		Use:     "top",
		Short:   "Show each function's cores, response time and throttling on a node",
		Example: "  dunlin top\n  dunlin top --once",
		Long: "Show each function's cores, response time and throttling on a node.\n" +
			"On a terminal it refreshes until Ctrl-C. Elsewhere, or with --json, it prints once.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if every < 100*time.Millisecond {
				return badUsage("--interval is %v; give at least 100ms", every)
			}
			out := cmd.OutOrStdout()
			screen, isFile := out.(*os.File)
			live := !once && !t.json && isFile && term.IsTerminal(int(screen.Fd()))
			for {
				var cores adminapi.Cores
				err := t.show(cmd, adminapi.CoresPath, &cores, func() error {
					var frame bytes.Buffer
					if live {
						frame.WriteString(clearScreen)
					}
					if err := printTop(&frame, cores); err != nil {
						return err
					}
					_, err := frame.WriteTo(out)
					return err
				})
				if live && cmd.Context().Err() != nil {
					return nil //nolint:nilerr // Ctrl-C is how it ends.
				} else if err != nil || !live {
					return err
				}
				if !backoff.Sleep(cmd.Context(), every) {
					return nil
				}
			}
		},
	}
	t.addAdminFlags(cmd)
	cmd.Flags().BoolVar(&once, "once", false, "print once, on a terminal too")
	cmd.Flags().DurationVar(&every, "interval", time.Second, "time between refreshes")
	return cmd
}

func printTop(w io.Writer, c adminapi.Cores) error {
	fmt.Fprintf(w, "%s has %.4g cores; functions with an SLA hold %v of their %v\n\n", printable(c.Node), c.Machine, c.Allocated, c.Budget)
	out := newTable(w, "FUNCTION", "STATE", "USED", "QUOTA", "LIMIT", "THROTTLED", "CALLS/S", "MEAN", "TAIL", "SLA")
	var notes []string
	for _, i := range c.Instances {
		var used, quota, limit, throttled, tail string
		if i.State != adminapi.CoresRemote {
			used = fmt.Sprintf("%.2f", i.Used)
		}
		if i.Quota > 0 {
			quota, limit, throttled = fmt.Sprintf("%.2f", i.Quota), fmt.Sprintf("%.2f", i.Limit), fmt.Sprintf("%.0f%%", 100*i.Throttled)
		}
		if i.TailMS > 0 {
			tail = fmt.Sprintf("%s p%v", millis(i.TailMS), i.Percentile)
		}
		out.row(i.Function, i.State, used, quota, limit, throttled, fmt.Sprintf("%.1f", i.CallsPerSecond), millis(i.MeanMS), tail, millis(i.SLAMS))
		if i.Problem != "" {
			notes = append(notes, fmt.Sprintf("%s has no quota: %s; run dunlin doctor on that machine", i.Function, i.Problem))
		}
	}
	if len(c.Instances) == 0 {
		notes = append(notes, "no function runs on this node; choose another with --node")
	}
	return out.flushWith(w, notes)
}
