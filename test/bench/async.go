package main

import (
	"context"
	"errors"
	"flag"
)

func asyncBenchmark(*flag.FlagSet) func(context.Context, string) error {
	return func(context.Context, string) error { return errors.ErrUnsupported }
}
