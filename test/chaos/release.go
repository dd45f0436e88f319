//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/test/chaos/internal/history"
)

// The app that gets broken releases has calls of its own, since some of them must fail.
const tried, triedInterval = "tried", 10 * time.Millisecond

var breakages = []struct {
	name  string
	apply func(*manifest.Function)
}{
	{"answers 500", func(f *manifest.Function) { f.Env = map[string]string{"EXECUTIONS": "/dev/full"} }},
	{"listens and dies", func(f *manifest.Function) { f.Command = []string{"timeout", "1", f.Command[0]} }},
	{"fails its script", func(f *manifest.Function) { f.Mode, f.Command = "exec", []string{"false"} }},
	{"hangs", func(f *manifest.Function) { f.Mode, f.Command = "exec", []string{"sleep", "600"} }},
}

// brokenRelease mends nothing. The cluster must take it back, whatever strikes meanwhile.
func brokenRelease(ctx context.Context, in *injection) error {
	h, breakage := in.shuffled[0], breakages[in.random.IntN(len(breakages))]
	in.Detail = "that " + breakage.name
	path := adminapi.Named(adminapi.AppsPath, tried)
	deploy := func(f manifest.Function) (accepted adminapi.Accepted, err error) {
		err = h.Admin.Do(ctx, http.MethodPut, path, manifest.App{Name: tried, Functions: []manifest.Function{f}}, &accepted)
		return accepted, err
	}
	settle := func(change adminapi.Accepted) (app adminapi.App, err error) {
		err = await(ctx, patience, func() error {
			app = adminapi.App{}
			if err := h.Admin.Do(ctx, http.MethodGet, path, nil, &app); err != nil || app.Settled && app.Version >= change.Version {
				return err
			}
			return errors.New("the release has not ended")
		})
		return app, err
	}
	f := function(tried, len(in.hosts), len(in.hosts), in.program)
	good, err := deploy(f)
	if err == nil {
		_, err = settle(good)
	}
	if err != nil {
		return err
	}

	var turn int
	var calls, failed atomic.Int64
	stream := startStream(triedInterval, func() func() {
		turn++
		entry := in.hosts[turn%len(in.hosts)]
		return func() {
			calls.Add(1)
			if got, err := fetch(ctx, http.MethodPost, entry.URL+"/function/"+tried, "call\n"); err != nil || got.status != http.StatusOK {
				failed.Add(1)
			}
		}
	})
	var app adminapi.App
	breakage.apply(&f)
	broken, err := deploy(f)
	if err == nil {
		err = in.hold()
	}
	if err == nil {
		app, err = settle(broken)
	}
	if stream.Close(); err == nil {
		in.Release = &history.Release{Calls: int(calls.Load()), Failed: int(failed.Load()), TakenBack: app.TakenBack != nil && app.Revision == good.Revision}
		in.Detail += fmt.Sprintf(" (%d of its %d calls failed)", in.Release.Failed, in.Release.Calls)
	}
	return err
}
