package main

import (
	"context"
	"errors"
	"flag"
)

func jobsBenchmark(*flag.FlagSet) func(context.Context, string) error {
	return func(context.Context, string) error { return errors.ErrUnsupported }
}
