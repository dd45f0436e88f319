// Package instance turns a configured function into something to proxy to,
// whether it is a URL, a supervised server or a process for each call.
package instance

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/config"
	"github.com/dunlin-faas/dunlin/node/internal/process"
	"github.com/dunlin-faas/dunlin/node/internal/proxy"
)

// Start makes the function available. onChange gets the pool to use from then
// on, or nil when the instance has failed; it is called once at a time, and
// perhaps before Start returns. Stop breaks off any calls and ends the process.
// A command runs as user when the node is root.
func Start(f config.Function, user string, log *zap.Logger, onChange func(*proxy.Pool)) (stop func(), err error) {
	spec := process.Spec{
		Name: f.Name, Command: f.Command, Dir: f.Dir, Env: f.Env, User: user, Logger: log,
		ReadyPath: f.ReadyPath, StartTimeout: f.StartTimeout,
	}
	switch {
	case f.URL != "":
		stop, err = connect(proxy.Config{URL: f.URL}, onChange)
	case f.Mode == config.ModeExec:
		stop, err = startExec(spec, onChange)
	default:
		stop, err = startServer(spec, onChange)
	}
	if err != nil {
		return nil, fmt.Errorf("function %s: %w", f.Name, err)
	}
	return stop, nil
}

func connect(upstream proxy.Config, onChange func(*proxy.Pool)) (func(), error) {
	pool, err := proxy.NewPool(upstream)
	if err != nil {
		return nil, err
	}
	onChange(pool)
	return pool.Abort, nil
}

func startExec(spec process.Spec, onChange func(*proxy.Pool)) (func(), error) {
	exec, err := process.NewExec(spec)
	if err != nil {
		return nil, err
	}
	disconnect, err := connect(proxy.Config{URL: process.ExecURL, Dial: exec.Dial, Trusted: true}, onChange)
	if err != nil {
		exec.Close()
		return nil, err
	}
	return func() {
		disconnect()
		exec.Close()
	}, nil
}

func startServer(spec process.Spec, onChange func(*proxy.Pool)) (func(), error) {
	var pool *proxy.Pool
	service, err := process.Supervise(spec, func(state process.State) {
		old := pool
		if pool = nil; state.Ready {
			var err error
			if pool, err = proxy.NewPool(proxy.Config{URL: "http://" + state.Address}); err != nil {
				spec.Logger.Error("cannot use a function's address", zap.String("function", spec.Name), zap.Error(err))
			}
		}
		if onChange(pool); old != nil {
			old.Close()
		}
	})
	if err != nil {
		return nil, err
	}
	return func() {
		if service.Stop(); pool != nil {
			pool.Abort()
		}
	}, nil
}
