package cli

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/sys/goruntime"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/learner/plugin"
	"github.com/dunlin-faas/dunlin/scheduler"
)

type learnerFlags struct {
	server              plugin.Config
	dataDir             string
	options             []string
	logLevel, logFormat string
}

func newLearnerCommand() *cobra.Command {
	var f learnerFlags
	cmd := &cobra.Command{
		Use:     "learner",
		Short:   "Serve a routing policy to nodes over gRPC",
		Example: "  dunlin learner --listen 127.0.0.1:7948",
		Long: "Serve a built-in policy to the nodes whose learner setting points here. Each node gets a policy of its own.\n" +
			"Beyond loopback and Unix sockets, --tls-cert-file, --tls-key-file and --token-file are required.\n" +
			"Each flag but --policy-option is also a variable: DUNLIN_DATA_DIR for --data-dir.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := learnerVariables(cmd.Flags(), "policy-option"); err != nil {
				return err
			}
			return f.serve(cmd)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.server.Address, "listen", "127.0.0.1:7948", "address to serve on: host:port or unix:PATH")
	flags.StringVar(&f.dataDir, "data-dir", "", "directory for learned state (default: learner, in a node's default data directory)")
	flags.StringVar(&f.server.Name, "policy", "learn", "policy to serve: "+strings.Join(learner.Names(), ", "))
	flags.StringArrayVar(&f.options, "policy-option", nil, "a parameter of the policy, as `key=value`; may be repeated")
	flags.StringVar(&f.server.CertFile, "tls-cert-file", "", "PEM certificate to serve TLS with")
	flags.StringVar(&f.server.KeyFile, "tls-key-file", "", "PEM key of that certificate")
	flags.StringVar(&f.server.TokenFile, "token-file", "", "file with the token that nodes must present")
	flags.IntVar(&f.server.MaxNodes, "max-nodes", 1024, "nodes whose policies are kept in memory")
	flags.DurationVar(&f.server.SaveEvery, "save-every", 30*time.Second, "how often learned state is saved")
	flags.Uint64Var(&f.server.Seed, "seed", 1, "seed of the policies' random choices")
	flags.StringVar(&f.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&f.logFormat, "log-format", "auto", "console, json, or auto for console on a terminal")
	cmd.AddCommand(newLearnerCheckCommand())
	return cmd
}

// learnerVariables fills in the flags that were not given from DUNLIN_* variables.
func learnerVariables(flags *pflag.FlagSet, except ...string) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "DUNLIN_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(name)
		if value == "" || flag.Changed || flag.Name == "help" || slices.Contains(except, flag.Name) {
			return
		}
		if flag.Value.Set(value) != nil {
			err = badUsage("%s: %.80q is not a valid %s", name, value, flag.Value.Type())
		}
	})
	return err
}

func (f *learnerFlags) serve(cmd *cobra.Command) (err error) {
	switch {
	case f.server.MaxNodes < 1 || f.server.MaxNodes > 1<<20:
		return badUsage("--max-nodes is %d; it must be from 1 to %d", f.server.MaxNodes, 1<<20)
	case f.server.SaveEvery <= 0:
		return badUsage("--save-every is %v; it must be positive", f.server.SaveEvery)
	case !slices.Contains([]string{"auto", "console", "json"}, f.logFormat):
		return badUsage("--log-format is %.80q; use auto, console or json", f.logFormat)
	}
	if f.server.Log, err = newLogger(f.logLevel, f.logFormat); err != nil {
		return err
	}
	defer actAsServer(f.server.Log)()
	options, err := parseOptions(f.options)
	if err != nil {
		return fmt.Errorf("--policy-option %w", err)
	}
	f.server.New = func() (scheduler.Policy, error) { return learner.New(f.server.Name, options) }
	sample, err := f.server.New()
	if err != nil {
		return err
	}
	if _, err := learner.Export(sample); !errors.Is(err, learner.ErrStateless) {
		dir, err := f.openDataDir()
		if err != nil {
			return err
		}
		defer dir.Close()
		files := learnerFiles{dir, f.server.Name}
		f.server.Export, f.server.Import, f.server.Load, f.server.Save = learner.Export, learner.Import, files.load, files.save
	}
	server, err := plugin.Listen(f.server)
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "serving policy %s on %s\n", f.server.Name, server.Address())
	defer goruntime.Start()()
	return server.Serve(cmd.Context())
}

func (f *learnerFlags) openDataDir() (*datadir.Dir, error) {
	if f.dataDir != "" {
		return datadir.Open(f.dataDir)
	}
	// A directory of its own lets the learner run beside a node with the defaults.
	if nodeDir := config.Default().DataDir; nodeDir != "" {
		return datadir.Open(filepath.Join(nodeDir, "learner"))
	}
	return nil, errors.New("the learner has no directory for its state; give one with --data-dir")
}

// learnerFiles keeps one file for each policy and node, so that serving another
// policy for a while loses nothing.
type learnerFiles struct {
	dir    *datadir.Dir
	policy string
}

const learnerFileVersion = 1

// plainNodeID has no capitals, which some file systems do not tell apart.
var plainNodeID = regexp.MustCompile(`^[a-z0-9_-]+$`)

func (f learnerFiles) name(nodeID string) string {
	if len(nodeID) > 63 || !plainNodeID.MatchString(nodeID) {
		nodeID = fmt.Sprintf("%x", sha256.Sum256([]byte(nodeID)))
	}
	return f.policy + "." + nodeID + ".json"
}

func (f learnerFiles) load(nodeID string) ([]byte, error) {
	var state json.RawMessage
	_, err := f.dir.Read(f.name(nodeID), learnerFileVersion, &state)
	return state, err
}

func (f learnerFiles) save(nodeID string, state []byte) error {
	return f.dir.Write(f.name(nodeID), learnerFileVersion, json.RawMessage(state))
}
