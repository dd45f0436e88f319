package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/samples"
)

func newSampleCommand() *cobra.Command {
	return &cobra.Command{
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
			server := &http.Server{
				Addr:    net.JoinHostPort("127.0.0.1", cmp.Or(os.Getenv("PORT"), "9000")),
				Handler: handler, ReadHeaderTimeout: 10 * time.Second,
			}
			context.AfterFunc(cmd.Context(), func() { server.Close() })
			if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		},
	}
}
