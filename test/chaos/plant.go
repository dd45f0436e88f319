//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// plants are real faults that no cluster could survive. They show that the suite
// can fail. Each runs as a round of its own, before the others.
var plants = map[string]func(context.Context, *injection) error{"wipe": wipe, "leak": leak}

// wipe has every disk forget what was acknowledged during the round: each gets an
// older catalogue back, and loses its part of the store.
func wipe(ctx context.Context, in *injection) error {
	in.patience = 10 * time.Second // The counter will never start again.
	saved := map[string][]byte{}
	in.hold = func() (err error) {
		for _, h := range in.hosts {
			path := filepath.Join(h.DataDir, "catalogue.db")
			if saved[path], err = os.ReadFile(path); err != nil {
				return err
			}
		}
		return nil
	}
	if err := in.powerCycle(ctx, in.hosts); err != nil {
		return err
	}
	if err := errors.Join(in.setSecret(ctx, in.hosts[0], "wiped"), sleep(ctx, time.Second)); err != nil {
		return err
	}
	in.hold = func() (err error) {
		for path, old := range saved {
			err = errors.Join(err, os.WriteFile(path, old, 0o600), os.RemoveAll(filepath.Join(filepath.Dir(path), "store")))
		}
		return err
	}
	return in.powerCycle(ctx, in.hosts)
}

// leak leaves a process of the functions' user on a host.
func leak(_ context.Context, in *injection) error {
	in.patience = 5 * time.Second
	_, err := in.hosts[0].spawn("leak", nil, "setpriv", "--reuid", strconv.Itoa(functionUser), "sleep", "3600")
	return errors.Join(err, in.hold())
}
