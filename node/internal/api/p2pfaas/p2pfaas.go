// Package p2pfaas speaks the HTTP dialect of P2PFaaS: the routes of its scheduler,
// discovery and learner. It decides nothing itself, but translates them to the
// dispatcher, the cluster and the sarsa learner. docs/p2pfaas.md lists where it
// differs from the original.
//
// What the routes change is kept in the data directory. Every Dialect must be
// closed, before its dispatcher is.
package p2pfaas

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/api/admin"
	"github.com/dunlin-faas/dunlin/node/internal/api/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/routing/policy"
	"github.com/dunlin-faas/dunlin/node/internal/service/apps"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// The versions whose wire format is spoken. Clients compare the greetings of all
// nodes byte for byte, so those hold nothing of this node or release.
const schedulerVersion, discoveryVersion, learnerVersion = "0.3.0b", "0.0.4b", "0.0.1b"

// Dispatcher routes the calls.
type Dispatcher interface {
	Serve(http.ResponseWriter, *http.Request, dispatch.Handling)
	Load() scheduler.Load
	Resize(slots, queue int)
}

// Options are the parts of the node that the dialect translates to.
type Options struct {
	Config     config.Node
	Tokens     admin.Tokens
	Dir        *datadir.Dir
	Dispatcher Dispatcher
	Policy     *policy.Switch
	Peers      *dispatch.Peers
	Cluster    *discovery.Cluster
	Apps       *apps.Service
	Functions  *openfaas.Service
	Journal    *host.Journal
	Log        *zap.Logger
	// Shared reports whether others than the admin can run code on this machine.
	Shared func() bool
}

// Dialect is one node's P2PFaaS routes. It is safe for concurrent use.
type Dialect struct {
	Options
	coach *coach
	// calls numbers the clients' calls.
	calls atomic.Uint64
	// timing is set while a scale-delay is measured.
	timing atomic.Bool

	// mu serialises changes of the settings. No call takes it.
	mu       sync.Mutex
	settings settings

	saver *periodic.Group
}

// Open applies what the routes changed in the node's earlier life.
func Open(o Options) (*Dialect, error) {
	d := &Dialect{Options: o, saver: periodic.NewGroup()}
	if err := d.restoreSettings(); err != nil {
		return nil, err
	}
	d.saver.Go(func() { d.coach.keepSaving(d.saver) })
	return d, nil
}

// Close saves what was learned.
func (d *Dialect) Close() { d.saver.Close() }

// Handlers returns those of the scheduler, discovery and learner ports.
func (d *Dialect) Handlers() [3]http.Handler {
	return [3]http.Handler{d.schedulerRoutes(), d.discoveryRoutes(), d.learnerRoutes()}
}

func greeting(text string) route {
	return func(w http.ResponseWriter, _ *http.Request) error { return writeText(w, text) }
}

func writeText(w http.ResponseWriter, text string) error {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, text) // Nobody is left to tell if the client has gone.
	return nil
}

func writeJSON(w http.ResponseWriter, status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body)
	return nil
}

// maxBody holds a batch of some ten thousand rewards.
const maxBody = 1 << 20

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		return nil, fmt.Errorf("cannot read a body of up to %d bytes: %w", maxBody, err)
	}
	return body, nil
}

// merge sets the fields of value that the JSON names, and ignores unknown keys.
func merge(body []byte, value any) error {
	if err := json.Unmarshal(body, value); err != nil {
		return fmt.Errorf("the body is not the JSON that this route takes: %w", err)
	}
	return nil
}

func readJSON(w http.ResponseWriter, r *http.Request, value any) error {
	body, err := readBody(w, r)
	if err != nil {
		return err
	}
	return merge(body, value)
}
