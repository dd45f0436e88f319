package instance

import (
	"context"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

// urlDriver calls a server that someone else runs.
type urlDriver struct{}

func (urlDriver) Runs(f manifest.Function) bool { return f.URL != "" }
func (urlDriver) Traits() Traits                { return Traits{Remote: true} }

func (urlDriver) Start(_ context.Context, spec Spec, report Reporter) (Workload, error) {
	report.Ready(proxy.Config{URL: spec.URL, Shared: true})
	return remote{}, nil
}

// remote has nothing to freeze, measure, cap or stop.
type remote struct{}

func (remote) SetPaused(bool) error                           { return nil }
func (remote) Usage(context.Context) (Usage, error)           { return Usage{}, nil }
func (remote) CPUTime() (time.Duration, error)                { return 0, nil }
func (remote) SetQuota(context.Context, Quota) (Quota, error) { return Quota{}, ErrNoQuotas }
func (remote) Stop() error                                    { return nil }
