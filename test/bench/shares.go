package main

import (
	"context"
	"errors"
	"flag"
)

func sharesBenchmark(*flag.FlagSet) func(context.Context, string) error {
	return func(context.Context, string) error { return errors.ErrUnsupported }
}
