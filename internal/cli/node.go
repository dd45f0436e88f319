package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/sys/goruntime"
	"github.com/dunlin-faas/dunlin/node"
)

func newNodeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Run a node",
		Long: "Run a node until SIGTERM or Ctrl-C, which drains it. SIGHUP stops nothing.\n" +
			"Each flag is also a key of the --config file and a variable: data_dir and DUNLIN_DATA_DIR for --data-dir.",
		Example: "  dunlin node --config node.yaml\n  dunlin node --bind eth0 --cluster-key-file cluster.key --join 192.0.2.10",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := node.LoadConfig(cmd.Flags(), os.Environ())
			if err != nil {
				return err
			}
			log, err := newLogger(cfg.Logging())
			if err != nil {
				return err
			}
			defer actAsServer(log)()
			defer goruntime.Start()()
			return node.Run(cmd.Context(), cfg, log)
		},
	}
	node.AddFlags(cmd.Flags())
	return cmd
}
