package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/node/internal/compute/docker"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

type (
	// Log keeps an instance's latest lines of output.
	Log = process.Log
	// Failure says why an instance is down.
	Failure = process.Failure
	// Usage is what an instance takes of the machine.
	Usage = process.Usage
)

// ErrStopped means that the instance has been stopped, or its Runtime closed.
var ErrStopped = process.ErrStopped

// NewLog returns a log of at most limit lines, or of 500 for 0.
func NewLog(limit int) *Log { return process.NewLog(limit) }

// Spec describes an instance. It has a URL, a Command or an Image.
type Spec struct {
	// ID is unique among the node's running instances. Name is the function's.
	ID, Name string
	URL      string
	// Command, given with an Image, replaces the image's CMD.
	Command []string
	Image   string
	// Pins and Login are as in [docker.Image].
	Pins  []string
	Login string
	// Port is the one an image serves on; by default its only exposed port, or 8080.
	Port int
	// Mode is config.ModeHTTP, the default, or config.ModeExec for a Command.
	Mode string
	Env  map[string]string
	// Dir is a Command's working folder, which the function's user must be able to enter.
	Dir          string
	ReadyPath    string
	StartTimeout time.Duration
	// Memory is the limit in bytes, or 0 for none. The calls of exec mode share it.
	Memory int64
	// SLA and Cores are for the core controller.
	SLA   time.Duration
	Cores config.Cores
	// GPU is the UUID of the device that an image is given, if any.
	GPU string
	// ReadOnly is for an image's root file system.
	ReadOnly bool
	// Secrets become files, by name, in the folder $DUNLIN_SECRETS_DIR.
	Secrets map[string][]byte
	// Note is UTF-8 text that stays with a container and comes back in a Survivor.
	// Whoever can use Docker can read it.
	Note string
	// Paused starts it as after SetPaused. A paused container is then adopted as it
	// is, and not ready until it is thawed.
	Paused bool
	// Log, if set, takes the output, which thus outlives the instance.
	Log *Log
}

// SpecOf describes the instance of a function in the node's configuration.
func SpecOf(id string, f config.Function) Spec {
	return Spec{
		ID: id, Name: f.Name, URL: f.URL, Command: f.Command, Mode: f.Mode, Env: f.Env, Dir: f.Dir,
		ReadyPath: f.ReadyPath, StartTimeout: f.StartTimeout, SLA: f.SLA, Cores: f.Cores,
	}
}

func (s Spec) validate() error {
	switch {
	case s.ID == "":
		return errors.New("the instance has no ID")
	case (s.URL != "") == (len(s.Command) > 0 || s.Image != ""):
		return errors.New("give one of url, command and image")
	case s.Mode != "" && s.Mode != config.ModeHTTP && s.Mode != config.ModeExec:
		return fmt.Errorf("mode is %q: use http or exec", s.Mode)
	case s.Mode == config.ModeExec && s.Image != "":
		return errors.New("an image must serve HTTP: remove mode: exec")
	case s.Memory < 0 || s.StartTimeout < 0:
		return errors.New("memory and the start timeout must not be negative")
	}
	return checkSecretNames(s.Secrets)
}

// State is an instance's condition after a change: either Pool or Failure is set.
type State struct {
	// Pool takes the calls from now on. The instance closes it.
	Pool *proxy.Pool
	// URL is the base for [State.RoundTrip]. It is empty in exec mode.
	URL  string
	dial func(context.Context) (net.Conn, error) // nil for a function that is a URL
	// Failure says why it is down. It is started again, with backoff, until Stop.
	Failure *Failure
}

// RoundTrip sends one of the node's own requests straight to the instance.
func (s State) RoundTrip(r *http.Request) (*http.Response, error) {
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true}
	if s.dial != nil {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return s.dial(ctx) }
	}
	return transport.RoundTrip(r)
}

// workload is what runs an instance that is not a URL.
type workload interface {
	SetPaused(paused bool) error
	Usage(ctx context.Context) (Usage, error)
	CPUTime() (time.Duration, error)
}

// Instance is one running copy of a function. It is safe for concurrent use.
type Instance struct {
	runtime  *Runtime
	spec     Spec
	onChange func(State)
	pool     *proxy.Pool // belongs to whoever calls onChange, and after halt to end

	starting sync.Mutex // held while Start sets the fields below
	workload workload   // nil for a URL
	halt     func()
	leave    func()         // halts but leaves a container running; nil for other kinds
	undo     []func() error // what remains to clear away after halt
	ending   sync.Once

	cpu limiter
}

// Start begins an instance without waiting for it; an error means that nothing was
// started. onChange hears of each readiness and each failure, one call at a time,
// perhaps before Start returns, and never after Stop has. It must not call Stop.
func (r *Runtime) Start(spec Spec, onChange func(State)) (*Instance, error) {
	spec.Log = cmp.Or(spec.Log, NewLog(0))
	i := &Instance{runtime: r, spec: spec, onChange: onChange, halt: func() {}}
	i.starting.Lock()
	err := spec.validate()
	if err == nil {
		err = r.register(i)
	}
	if err == nil {
		err = i.start()
	}
	i.spec.Secrets = nil
	if i.starting.Unlock(); err != nil {
		i.Stop()
		return nil, fmt.Errorf("function %s: %w", spec.Name, err)
	}
	return i, nil
}

func (r *Runtime) register(i *Instance) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch id := i.spec.ID; {
	case r.instances == nil:
		return ErrStopped
	case r.instances[id] != nil:
		return fmt.Errorf("the instance %q is running already", id)
	case i.spec.Image != "" && r.engine == nil:
		return errors.New(r.noDocker.String())
	default:
		r.instances[id] = i
		return nil
	}
}

func (i *Instance) start() error {
	switch {
	case i.spec.URL != "":
		return i.connect(proxy.Config{URL: i.spec.URL, Shared: true}, i.spec.URL)
	case i.spec.Image != "":
		return i.startContainer()
	}
	return i.startCommand()
}

func (i *Instance) connect(upstream proxy.Config, url string) error {
	pool, err := proxy.NewPool(upstream)
	if err == nil {
		i.pool = pool
		i.noteReady(true)
		i.onChange(State{Pool: pool, URL: url, dial: upstream.Dial})
	}
	return err
}

// follow passes on a change in a supervised server.
func (i *Instance) follow(state process.State) {
	old := i.pool
	i.pool = nil
	if !state.Ready {
		i.noteReady(false)
		i.onChange(State{Failure: state.Err})
	} else {
		url := "http://" + state.Port.Address()
		if err := i.connect(proxy.Config{URL: url, Dial: state.Port.Dial}, url); err != nil {
			i.onChange(State{Failure: &Failure{Cause: err}})
		}
	}
	if old != nil {
		old.Close()
	}
}

// withSecrets returns the environment for secrets that the function sees in dir,
// and arranges to delete the folder that holds them.
func (i *Instance) withSecrets(dir, folder string) map[string]string {
	i.undo = append(i.undo, func() error { return os.RemoveAll(folder) })
	env := map[string]string{}
	maps.Copy(env, i.spec.Env)
	env[secretsVar] = dir
	return env
}

func (i *Instance) startCommand() error {
	r, s := i.runtime, i.spec
	if len(s.Secrets) > 0 {
		dir, err := r.secrets.forProcess(s.Secrets, r.options.User)
		if err != nil {
			return fmt.Errorf("writing its secrets: %w", err)
		}
		s.Env = i.withSecrets(dir, dir)
	}
	group, err := r.tree.New(s.Name, s.Memory)
	if err != nil {
		return err
	}
	i.undo = append(i.undo, group.Remove)
	i.cpu.group = group
	spec := process.Spec{
		Name: s.Name, Command: s.Command, Dir: s.Dir, Env: s.Env, User: r.options.User, Logger: r.options.Logger,
		ReadyPath: s.ReadyPath, StartTimeout: s.StartTimeout, Log: s.Log, Group: group, Paused: s.Paused,
	}
	if s.Mode == config.ModeExec {
		exec, err := process.NewExec(spec)
		if err != nil {
			return err
		}
		i.workload, i.halt = exec, exec.Close
		return i.connect(proxy.Config{URL: process.ExecURL, Dial: exec.Dial, Trusted: true}, "")
	}
	service, err := process.Supervise(spec, i.follow)
	if err == nil {
		i.workload, i.halt = service, service.Stop
	}
	return err
}

func (i *Instance) startContainer() error {
	r, s := i.runtime, i.spec
	spec := docker.Spec{
		ID: s.ID, Name: s.Name, Image: docker.Image{Name: s.Image, Pins: s.Pins, Login: s.Login},
		Command: s.Command, Port: s.Port, Env: s.Env, Memory: s.Memory,
		Note: s.Note, ReadyPath: s.ReadyPath, StartTimeout: s.StartTimeout, Logger: r.options.Logger, Log: s.Log,
		GPU: s.GPU, ReadOnly: s.ReadOnly, Paused: s.Paused,
	}
	if len(s.Secrets) > 0 {
		dir, outer, err := r.secrets.forContainer(s.ID, s.Secrets)
		if err != nil {
			return fmt.Errorf("writing its secrets: %w", err)
		}
		spec.Secrets, spec.Env = dir, i.withSecrets(docker.SecretsDir, outer)
	}
	service, err := r.engine.Supervise(spec, i.follow)
	if err == nil {
		i.workload, i.halt, i.leave = service, service.Stop, service.Detach
		i.cpu.container = service
	}
	return err
}

// Stop ends the instance, paused or not, breaks off its calls, and waits until all
// of it is gone. Each of a server's processes has 5 s between SIGTERM and SIGKILL.
func (i *Instance) Stop() { i.end(false) }

// Detach is Stop, except that a container keeps running, with its secrets, for the
// node to adopt when it has restarted.
func (i *Instance) Detach() { i.end(true) }

func (i *Instance) end(detach bool) {
	i.starting.Lock()
	defer i.starting.Unlock()
	i.ending.Do(func() {
		if detach && i.leave != nil {
			i.halt, i.undo = i.leave, nil
		}
		if i.halt(); i.pool != nil {
			i.pool.Abort()
		}
		r := i.runtime
		for _, undo := range slices.Backward(i.undo) {
			if err := undo(); err != nil {
				r.options.Logger.Warn("cannot clear up after an instance", zap.String("function", i.spec.Name), zap.Error(err))
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.instances[i.spec.ID] == i {
			delete(r.instances, i.spec.ID)
		}
	})
}

// SetPaused returns once the instance is frozen, with any calls in flight, or thawed.
// While it is paused it is not restarted, and the caller must keep new calls away.
// onChange hears nothing of it, and the pool stays the same. A URL has nothing to freeze.
func (i *Instance) SetPaused(paused bool) error {
	if i.workload == nil {
		return nil
	}
	return i.workload.SetPaused(paused)
}

// Usage measures the instance. It is zero for a URL, and for a server that is down.
func (i *Instance) Usage(ctx context.Context) (Usage, error) {
	if i.workload == nil {
		return Usage{}, nil
	}
	return i.workload.Usage(ctx)
}

// CPUTime is the CPU of Usage alone, and cheap enough to ask for many times a second.
func (i *Instance) CPUTime() (time.Duration, error) {
	if i.workload == nil {
		return 0, nil
	}
	return i.workload.CPUTime()
}

// Log returns the instance's output.
func (i *Instance) Log() *Log { return i.spec.Log }

// Check says why a command in exec mode could not run. Start would not: such an
// instance is ready at once, and starts no process until it is called.
func (r *Runtime) Check(s Spec) error {
	if s.Mode != config.ModeExec {
		return nil
	}
	return process.Check(process.Spec{Name: s.Name, Command: s.Command, Dir: s.Dir, Env: s.Env, User: r.options.User})
}
