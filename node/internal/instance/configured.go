package instance

import (
	"crypto/rand"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/config"
	"github.com/dunlin-faas/dunlin/node/internal/proxy"
)

// SpecOf describes the instance of a function in the node's configuration.
func SpecOf(id string, f config.Function) Spec {
	return Spec{
		ID: id, Name: f.Name, URL: f.URL, Command: f.Command, Mode: f.Mode, Env: f.Env, Dir: f.Dir,
		ReadyPath: f.ReadyPath, StartTimeout: f.StartTimeout,
	}
}

// Start runs one function in a Runtime of its own, without cgroups or Docker.
// onChange gets the pool to use from then on, or nil when the instance has failed.
func Start(f config.Function, user string, log *zap.Logger, onChange func(*proxy.Pool)) (stop func(), err error) {
	r, err := NewRuntime(Options{NodeID: rand.Text(), User: user, Cgroups: Off, Docker: Off, Logger: log})
	if err != nil {
		return nil, err
	}
	if _, err := r.Start(SpecOf(f.Name, f), func(s State) { onChange(s.Pool) }); err != nil {
		r.Close()
		return nil, err
	}
	return r.Close, nil
}
