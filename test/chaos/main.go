//go:build linux

// Command chaos runs a cluster on hosts that are network namespaces, injects
// faults under steady load, and checks the recorded history. It needs root,
// iproute2 and nftables. docs/faults.md gives the method.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dunlin-faas/dunlin/test/chaos/internal/history"
)

// dirVariable gives the suite's second process, which is in the namespaces, the
// folder that the first made.
const dirVariable = "CHAOS_DIR"

const maxHosts, maxHold = 16, 2 * time.Minute

type options struct {
	hosts, rate    int
	seed           uint64
	duration, hold time.Duration
	// deck has the faults of each round, of which each strikes during the one before.
	deck              [][]fault
	plant, out, check string
	docker, shared    bool
}

// errReported is a failure that needs no further words.
var errReported = errors.New("the run failed")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	o, err := parse()
	switch dir := os.Getenv(dirVariable); {
	case err != nil:
	case o.check != "":
		err = recheck(o.check)
	case dir == "":
		err = launch(ctx)
	default:
		err = inside(ctx, o, dir)
	}
	stop()
	if err != nil {
		if !errors.Is(err, errReported) {
			fmt.Fprintln(os.Stderr, "chaos:", err)
		}
		os.Exit(1)
	}
}

func parse() (o options, err error) {
	var kinds []string
	for _, f := range faults {
		kinds = append(kinds, f.kind)
	}
	flags := flag.NewFlagSet("chaos", flag.ExitOnError)
	flags.IntVar(&o.hosts, "hosts", 3, "number of hosts")
	flags.DurationVar(&o.duration, "duration", 0, "how long to go on, with long faults that may overlap; 0 is each fault once, briefly")
	flags.DurationVar(&o.hold, "hold", 0, "how long each fault lasts; by default 2s, or with -duration from 1s to 29s")
	flags.Uint64Var(&o.seed, "seed", 1, "chooses the faults, their targets and their lengths, and the load")
	flags.IntVar(&o.rate, "rate", 40, "calls a second")
	only := flags.String("faults", "", "the faults to inject, where A+B is B during A; by default all of "+strings.Join(kinds, ","))
	flags.StringVar(&o.plant, "plant", "", "a real fault that must fail the run: wipe (acknowledged data) or leak (a process)")
	flags.BoolVar(&o.docker, "docker", true, "give two hosts a Docker Engine of their own, and deploy an image")
	flags.BoolVar(&o.shared, "shared", false, "other work runs on the machine, so late calls are not held against a harmless fault")
	flags.StringVar(&o.out, "out", "", "folder for the history and the logs; by default a temporary one, if the run fails")
	flags.StringVar(&o.check, "check", "", "check this recorded history.json, and run nothing")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.
	all := strings.Join(kinds, ",")
	if o.duration == 0 {
		all = shortDeck
	}
	for round := range strings.SplitSeq(cmp.Or(*only, all), ",") {
		var nested []fault
		for kind := range strings.SplitSeq(round, "+") {
			at := slices.Index(kinds, kind)
			if at < 0 {
				return o, fmt.Errorf("-faults has %q; the kinds are %s", kind, strings.Join(kinds, ", "))
			}
			if slices.ContainsFunc(nested, func(f fault) bool { return !f.lasting || f.kind == kind }) {
				return o, fmt.Errorf("-faults has %q; before a + use loss, clocks, full-disk, crashed-counter, broken-release or hung-plugin, each once", round)
			}
			nested = append(nested, faults[at])
		}
		o.deck = append(o.deck, nested)
	}
	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("%q is not a flag", flags.Arg(0))
	case o.hosts < 3 || o.hosts > maxHosts:
		err = fmt.Errorf("-hosts is %d; it must be from 3 to %d", o.hosts, maxHosts)
	case o.rate < 1 || o.rate > 200:
		err = fmt.Errorf("-rate is %d; it must be from 1 to 200", o.rate)
	case o.duration < 0 || o.duration > time.Hour:
		err = fmt.Errorf("-duration is %s; it must be from 0 to 1h", o.duration)
	case o.hold < 0 || o.hold > maxHold:
		err = fmt.Errorf("-hold is %s; it must be from 0 to %s", o.hold, maxHold)
	case o.plant != "" && plants[o.plant] == nil:
		err = fmt.Errorf("-plant is %q; use wipe or leak", o.plant)
	}
	return o, err
}

// unavailable says what this machine lacks for a run, if anything.
func unavailable() error {
	if os.Geteuid() != 0 {
		return errors.New("the fault suite needs root, to make namespaces")
	}
	for _, tool := range [][2]string{{"ip", "iproute2"}, {"nft", "nftables"}, {"unshare", "util-linux"}, {"nsenter", "util-linux"}} {
		if _, err := exec.LookPath(tool[0]); err != nil {
			return fmt.Errorf("the fault suite needs %s; install %s", tool[0], tool[1])
		}
	}
	if err := command("", "unshare", "--net", "--mount", "true"); err != nil {
		return fmt.Errorf("the fault suite cannot make namespaces: %w", err)
	}
	return nil
}

// launch builds the programs, and runs this one again with a network and mounts of
// its own. The kernel takes those down however the run ends.
func launch(ctx context.Context) (err error) {
	if err := unavailable(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "dunlin-chaos-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	fmt.Println("building dunlin with a clock that can be set")
	if err := errors.Join(os.Chmod(dir, 0o755), build(ctx, dir)); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), dirVariable+"="+dir), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err = cmd.Run(); cmd.ProcessState != nil && cmd.ProcessState.ExitCode() == 1 {
		return errReported
	}
	return err
}

func recheck(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var h history.History
	if err := json.Unmarshal(text, &h); err != nil || len(h.Audits) == 0 {
		return errors.Join(fmt.Errorf("%s is not the history of a run", path), err)
	}
	return report(&h)
}

// command runs a tool to its end.
func command(input, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}
