package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/sim/samples"
	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

func newSampleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "sample " + strings.Join(samples.Names(), "|"),
		Short:     "Serve a built-in sample function on $PORT",
		Example:   "  # in node.yaml\n  functions: [{name: thumb, command: [dunlin, sample, thumbnail]}]",
		Args:      cobra.ExactArgs(1),
		ValidArgs: samples.Names(),
		RunE: func(cmd *cobra.Command, args []string) error {
			handler, err := samples.Handler(args[0])
			if err != nil {
				return err
			}
			return serveSample(cmd.Context(), handler)
		},
	}
	cmd.AddCommand(newSortCommand(), newServiceCommand())
	return cmd
}

func serveSample(ctx context.Context, handler http.Handler) error {
	server := &http.Server{
		Addr:    net.JoinHostPort("127.0.0.1", cmp.Or(os.Getenv("PORT"), "9000")),
		Handler: handler, ReadHeaderTimeout: 10 * time.Second,
	}
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func newServiceCommand() *cobra.Command {
	service := samples.Service{Gateway: os.Getenv("DUNLIN_GATEWAY_URL")}
	cmd := &cobra.Command{
		Use:     "service",
		Short:   "Serve calls that compute for ?cpu= and wait for ?wait= milliseconds, as an ordinary web service does",
		Example: "  # in node.yaml\n  functions: [{name: shop, command: [dunlin, sample, service, --workers, 4]}]",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if service.Workers < 0 {
				return badUsage("--workers is %d; give 0 or more", service.Workers)
			}
			return serveSample(cmd.Context(), service.Handler())
		},
	}
	cmd.Flags().IntVar(&service.Workers, "workers", 0, "work on only this many calls at once")
	cmd.Flags().StringArrayVar(&service.Calls, "call", nil, "then call this `function`, which may have a query; may be repeated")
	cmd.Flags().DurationVar(&service.Stream, "stream", 0, "then send events for this long")
	return cmd
}

func newSortCommand() *cobra.Command {
	var sorter samples.Sorter
	var memory string
	cmd := &cobra.Command{
		Use:     "sort",
		Short:   "Sort the lines of stdin by their bytes, and spill to disk what does not fit in memory",
		Example: "  # in app.yaml\n  functions: [{name: sort, command: [dunlin, sample, sort], mode: exec, memory: 256MiB, elastic: {floor: 16MiB}}]",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			signal.Reset() // There is nothing to stop in good order.
			if sorter.Memory, err = yamlfile.ParseSize(cmp.Or(memory, os.Getenv("DUNLIN_TASK_MEMORY"), "64MiB")); err != nil {
				return fmt.Errorf("memory: %w", err)
			}
			stats, err := sorter.Sort(cmd.OutOrStdout(), cmd.InOrStdin())
			if err == nil && stats.Runs > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "sorted %d lines in %s: spilled %s in %d runs\n", stats.Lines, size(sorter.Memory), size(stats.Spilled), stats.Runs)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&memory, "memory", "", "the `size` to stay within (default $DUNLIN_TASK_MEMORY, or 64MiB); the rest goes to $TMPDIR")
	cmd.Flags().BoolVar(&sorter.Compress, "compress", false, "compress what is spilled, which is much slower")
	return cmd
}
