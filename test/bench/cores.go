package main

import (
	"context"
	"errors"
	"flag"
)

func coresBenchmark(*flag.FlagSet) func(context.Context, string) error {
	return func(context.Context, string) error { return errors.ErrUnsupported }
}
