package node

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
)

// Config is a node's settings, which have been checked. It comes from [LoadConfig].
type Config struct{ settings config.Node }

var errNotLoaded = errors.New("the node's Config is empty; get one from LoadConfig")

// AddFlags defines the flags of `dunlin node`, --config among them.
func AddFlags(flags *pflag.FlagSet) { config.AddFlags(flags) }

// LoadConfig combines the defaults, the configuration file, the variables in environ
// (as from os.Environ) and the parsed flags, as docs/configuration.md describes. Either
// argument may be nil.
func LoadConfig(flags *pflag.FlagSet, environ []string) (Config, error) {
	settings, err := config.Load(flags, environ, config.CheckPolicy)
	return Config{settings}, err
}

// Logging returns log_level and log_format, for whoever makes the node's logger.
func (c Config) Logging() (level, format string) { return c.settings.LogLevel, c.settings.LogFormat }
