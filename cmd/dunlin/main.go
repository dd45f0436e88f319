// Command dunlin is a peer-to-peer load balancer and runtime for functions.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for an orderly stop. A second one ends the process.
	context.AfterFunc(ctx, stop)
	if err := newRootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "dunlin:", err)
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "dunlin",
		Short:         "A peer-to-peer load balancer for functions that learns to meet deadlines",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(
		newDemoCommand(),
		newNodeCommand(),
		newLearnerCommand(),
		newKeygenCommand(),
		newTokenCommand(),
		newSampleCommand(),
		newInvokeCommand(),
		newPeersCommand(),
		newExplainCommand(),
		newPolicyCommand(),
		newSimCommand(),
		newBenchCommand(),
		newVersionCommand(),
	)
	return root
}
