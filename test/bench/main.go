// Command bench measures Dunlin beside other balancers, in one run on loopback.
// It needs Linux. docs/benchmarks.md has the methods and the current figures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/dunlin-faas/dunlin/internal/sim/chart"
)

// A benchmark defines its flags and returns the function that runs it.
var benchmarks = map[string]func(*flag.FlagSet) func(ctx context.Context, binary string) error{
	"apps":      appsBenchmark,
	"async":     asyncBenchmark,
	"cores":     coresBenchmark,
	"isolation": isolationBenchmark,
	"jobs":      jobsBenchmark,
	"shares":    sharesBenchmark,
	"loops":     loopsBenchmark,
	"proxy":     proxyBenchmark,
	"releases":  releasesBenchmark,
	"replicas":  replicasBenchmark,
	"routing":   routingBenchmark,
	"scale":     scaleBenchmark,
	"state":     stateBenchmark,
	"work":      workBenchmark,
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 0 || benchmarks[args[0]] == nil {
		return errors.New("name a benchmark: " + strings.Join(slices.Sorted(maps.Keys(benchmarks)), ", "))
	}
	flags := flag.NewFlagSet(args[0], flag.ExitOnError)
	binary := flags.String("dunlin", "bin/dunlin", "the binary to measure")
	benchmark := benchmarks[args[0]](flags)
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return benchmark(ctx, *binary)
}

// verdicts prints each target with whether it was met, and fails if one was not.
type verdicts struct{ missed int }

func (v *verdicts) check(met bool, format string, args ...any) {
	word := "met   "
	if !met {
		word, v.missed = "MISSED", v.missed+1
	}
	fmt.Printf("%s  %s\n", word, fmt.Sprintf(format, args...))
}

func (v *verdicts) err() error {
	if v.missed > 0 {
		return fmt.Errorf("%d targets missed", v.missed)
	}
	return nil
}

// plot writes the charts in rows of three, if there is a path.
func plot(path, title string, charts []chart.Chart) error {
	if path == "" {
		return nil
	}
	var picture strings.Builder
	return errors.Join(chart.Write(&picture, title, 3, charts...), os.WriteFile(path, []byte(picture.String()), 0o644))
}

func median[T any](items []T, value func(T) float64) float64 {
	values := make([]float64, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
