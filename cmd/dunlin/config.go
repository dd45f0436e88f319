package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/config"
)

// configSummary holds no secret.
type configSummary struct {
	Name      string   `json:"name"`
	DataDir   string   `json:"data_dir"`
	Listen    string   `json:"listen"`
	Gossip    string   `json:"gossip"`
	RPC       string   `json:"rpc"`
	UI        string   `json:"ui"`
	Join      []string `json:"join"`
	Policy    string   `json:"policy"`
	Slots     int      `json:"slots"`
	Functions []string `json:"functions"`
}

func newConfigCommand() *cobra.Command {
	var t target
	check := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check a node's settings, and the files that they name, without starting it",
		Long: "Check a node's settings, and the files that they name, without starting it. It takes the\n" +
			"flags and variables of `dunlin node` too, so that it sees what the node would.",
		Example: "  dunlin config check /etc/dunlin/node.yaml",
		Args:    needs(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, file := range args {
				if err := cmd.Flags().Set("config", file); err != nil {
					return err
				}
			}
			c, err := config.Load(cmd.Flags(), os.Environ(), config.CheckPolicy)
			if err == nil {
				err = checkNamedFiles(c)
			}
			if err != nil {
				return err
			}
			s := configSummary{c.Name, c.DataDir, c.Listen, c.Gossip, c.RPC, c.UI, append([]string{}, c.Join...), c.Policy, c.Slots, []string{}}
			for _, f := range c.Functions {
				s.Functions = append(s.Functions, f.Name)
			}
			return t.say(cmd, s, "the settings are sound: node %s would listen on %s, with %d slots and %d functions", s.Name, s.Listen, s.Slots, len(s.Functions))
		},
	}
	config.AddFlags(check.Flags())
	check.Flags().BoolVar(&t.json, "json", false, "print JSON")
	cmd := &cobra.Command{Use: "config", Short: "Check a node's settings", Example: check.Example}
	cmd.AddCommand(check)
	return cmd
}

func checkNamedFiles(c config.Node) error {
	var problems []error
	note := func(key string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", key, err))
		}
	}
	if c.ClusterKeyFile != "" {
		_, err := clusterkey.Load(c.ClusterKeyFile)
		note("cluster_key_file", err)
	}
	if c.TLSCertFile != "" {
		_, err := tls.LoadX509KeyPair(c.TLSCertFile, c.TLSKeyFile)
		note("tls_cert_file and tls_key_file", err)
	}
	for _, named := range [][2]string{{"learner_token_file", c.LearnerTokenFile}, {"learner_ca_file", c.LearnerCAFile}} {
		if named[1] != "" {
			_, err := os.ReadFile(named[1])
			note(named[0], err)
		}
	}
	for _, f := range c.Functions {
		// A bare name is looked up in the function's own PATH, once it starts.
		if len(f.Command) > 0 && os.IsPathSeparator(f.Command[0][0]) {
			_, err := exec.LookPath(f.Command[0])
			note("function "+f.Name, err)
		}
	}
	return errors.Join(problems...)
}
