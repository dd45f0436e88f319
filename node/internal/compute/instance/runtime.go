// Package instance turns a function into something to proxy to. A [Driver] does that
// for one kind of function: a URL, a container, a process for each call, or a
// supervised server.
//
// A node makes one [Runtime], starts the instances that it wants, and then calls
// [Runtime.Sweep] to be rid of the containers of its earlier life. Processes never
// outlive the node; containers do, and are adopted.
package instance

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/node/internal/compute/cgroup"
	"github.com/dunlin-faas/dunlin/node/internal/compute/docker"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
	"github.com/dunlin-faas/dunlin/node/internal/compute/sandbox"
)

// dockerRecheck is a variable so that a test need not wait for it.
var dockerRecheck = 10 * time.Second

const (
	dockerTimeout = 5 * time.Second
	sweepTimeout  = time.Minute
	// dockerMisses is how many checks in a row must fail for a Docker that worked to
	// count as gone, since one may be slow on a busy machine.
	dockerMisses = 2
)

type (
	// Gap is something that the node cannot do, with its cause and its cure.
	Gap = cgroup.Gap
	// Survivor is a running or paused container of this node's, with its Spec's ID, Name and Note.
	Survivor = docker.Survivor
)

// Options configure a Runtime.
type Options struct {
	// NodeID marks what belongs to this node. It must be the same after a restart.
	NodeID string
	// User runs the commands when the node is root; "nobody" by default.
	User string
	// Cgroups is config.Auto, the default, or config.Off.
	Cgroups string
	// Docker is config.Auto, the default, or config.Off, or an address such as unix:///run/docker.sock.
	Docker string
	// Isolation, unless nil, keeps instances from the node and from each other.
	Isolation *Isolation
	// Dir holds secrets where the machine has no memory file system.
	Dir string
	// Gateway, if set, is where instances call other functions.
	Gateway Gateway
	// Drivers have a function before the built-in ones do.
	Drivers []Driver
	Logger  *zap.Logger
}

// Capabilities say what a Runtime can do now.
type Capabilities struct {
	// Docker says that images can be run. If they cannot, NoDocker says why.
	Docker   bool
	NoDocker Gap
	// Isolation says in words what keeps instances apart, and Isolates that commands are.
	Isolation string
	Isolates  bool
	// NoCommands, unless zero, says why deployed commands are refused. It is among the Gaps.
	NoCommands Gap
	// CgroupVersion is 1 or 2, or 0 if cgroups are not in use.
	CgroupVersion int
	// MemoryLimits, CPUQuotas and Freezer say that cgroups limit and pause processes.
	MemoryLimits, CPUQuotas, Freezer bool
	// ContainerMemory and ContainerCPU say that Docker limits containers.
	ContainerMemory, ContainerCPU bool
	// Gaps lists what is not enforced. Having no Docker is not among them.
	Gaps []Gap
}

// Runtime starts a node's instances. It is safe for concurrent use.
type Runtime struct {
	options Options
	drivers []Driver
	tree    *cgroup.Tree
	secrets *secretStore
	spare   sandbox.Spare
	engine  *docker.Engine // nil if Docker will never be usable
	disarm  func()
	cancel  context.CancelFunc
	watcher sync.WaitGroup
	closing sync.Once

	mu         sync.Mutex
	instances  map[string]*Instance // nil once closed
	noDocker   Gap                  // zero while it is usable
	dockerGaps []Gap
	swept      bool // Sweep has been called
}

// NewRuntime finds out what the machine allows, logs what it does not, and removes
// the cgroups and secrets of the processes of the node's earlier life. Only bad
// options are an error. Call it before the node starts any other process.
func NewRuntime(options Options) (*Runtime, error) {
	options.Logger = cmp.Or(options.Logger, zap.NewNop())
	if options.NodeID == "" {
		return nil, errors.New("the runtime needs the node's ID")
	}
	if c := options.Cgroups; c != "" && c != config.Auto && c != config.Off {
		return nil, fmt.Errorf("cgroups is %q: use auto or off", c)
	}
	r := &Runtime{options: options, instances: map[string]*Instance{}, disarm: func() {}}
	r.drivers = slices.Concat(options.Drivers, builtIn(r))
	if err := r.findDocker(); err != nil {
		return nil, err
	}
	// The folder tells apart two nodes whose data was copied from one.
	key := digest(options.NodeID, options.Dir)
	if options.Cgroups == config.Off {
		r.tree = cgroup.Without("the cgroups setting is off", "set it to auto")
	} else {
		r.tree = cgroup.Open(key)
	}
	r.secrets = openSecrets(key, options.Dir)
	if disarm, err := process.ClearAtDeath(r.tree.Roots(), []string{r.secrets.processRoot}); err != nil {
		options.Logger.Warn("if the node is killed, its cgroups and secrets stay until it starts again", zap.Error(err))
	} else {
		r.disarm = disarm
	}
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(context.Background())
	if r.engine != nil {
		r.engine.Isolation = r.containerIsolation()
		r.setDocker(r.checkDocker(ctx))
		r.watcher.Go(func() { r.watchDocker(ctx) })
	}
	can := r.Capabilities()
	for _, gap := range can.Gaps {
		if options.Cgroups != config.Off || gap == can.NoCommands {
			options.Logger.Warn(gap.What, zap.String("why", gap.Why), zap.String("fix", gap.Fix))
		}
	}
	return r, nil
}

// digest makes a short file name that stands for parts.
func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", sum[:8])
}

func dockerGap(why, fix string) Gap { return Gap{What: "images cannot be run", Why: why, Fix: fix} }

func (r *Runtime) findDocker() (err error) {
	switch setting := r.options.Docker; setting {
	case config.Off:
		r.noDocker = dockerGap("the docker setting is off", "set it to auto")
	case config.Auto, "":
		if r.engine, err = docker.New("", r.options.NodeID); err != nil {
			r.noDocker = dockerGap(err.Error(), "unset DOCKER_HOST, or set docker to a local address")
		}
	default:
		r.engine, err = docker.New(setting, r.options.NodeID)
		return err
	}
	return nil
}

// checkDocker returns what Docker does not enforce, or why it cannot be used.
func (r *Runtime) checkDocker(ctx context.Context) ([]Gap, error) {
	ctx, cancel := context.WithTimeout(ctx, dockerTimeout)
	defer cancel()
	if err := r.engine.Ping(ctx); err != nil {
		return nil, err
	}
	memory, cpu, err := r.engine.Limits(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.checkBridge(ctx); err != nil {
		return nil, err
	}
	var gaps []Gap
	if !memory {
		gaps = append(gaps, noContainerMemory)
	}
	if !cpu {
		gaps = append(gaps, noContainerCPU)
	}
	return gaps, nil
}

var (
	noListeners = Gap{
		What: "a program that takes an instance's port can be sent its calls", Why: "the kernel does not say who listens on a port",
		Fix: "use Linux with the tcp_diag module",
	}
	noContainerMemory = Gap{
		What: "memory limits of containers are not enforced", Why: "Docker has no memory controller",
		Fix: "see the warnings of docker info; a Raspberry Pi needs cgroup_enable=memory on the kernel's command line",
	}
	noContainerCPU = Gap{
		What: "CPU quotas of containers are not enforced", Why: "Docker has no CPU bandwidth control",
		Fix: "see the warnings of docker info; rootless Docker needs Delegate=cpu memory pids on user@.service",
	}
)

func (r *Runtime) setDocker(gaps []Gap, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dockerGaps, r.noDocker = gaps, (Gap{}); err != nil {
		r.noDocker = dockerGap(err.Error(), "start Docker, and let the node's user reach its socket")
	}
	if errors.Is(err, errNoBridge) {
		r.noDocker.Fix = "use a Docker that runs as root on this machine; or set isolation: off, if every app may reach the others"
	}
}

func (r *Runtime) watchDocker(ctx context.Context) {
	for misses := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(dockerRecheck):
		}
		wasUsable := r.Capabilities().Docker
		var gaps []Gap
		var err error
		if wasUsable {
			pingCtx, cancel := context.WithTimeout(ctx, dockerTimeout)
			err = r.engine.Ping(pingCtx)
			cancel()
		} else {
			gaps, err = r.checkDocker(ctx)
		}
		if misses++; err == nil {
			misses = 0
		}
		if ctx.Err() != nil || wasUsable && misses < dockerMisses {
			continue
		}
		if r.setDocker(gaps, err); wasUsable != (err == nil) {
			r.announceDocker(ctx, err)
		}
	}
}

func (r *Runtime) announceDocker(ctx context.Context, err error) {
	r.options.Logger.Info("Docker's state has changed", zap.Bool("usable", err == nil), zap.Error(err))
	r.mu.Lock()
	due := r.swept && err == nil
	r.mu.Unlock()
	if due {
		if err := r.Sweep(ctx); err != nil {
			r.options.Logger.Warn("cannot remove leftover containers", zap.Error(err))
		}
	}
}

// Capabilities does not block: Docker is checked in the background, every 10 s.
func (r *Runtime) Capabilities() Capabilities {
	r.mu.Lock()
	defer r.mu.Unlock()
	usable, gaps := r.noDocker == Gap{}, append(r.tree.Gaps(), r.dockerGaps...)
	if !process.SeesListeners() {
		gaps = append(gaps, noListeners)
	}
	can := Capabilities{
		Docker: usable, NoDocker: r.noDocker, Gaps: gaps,
		CgroupVersion: r.tree.Version(), MemoryLimits: r.tree.LimitsMemory(), CPUQuotas: r.tree.LimitsCPU(), Freezer: r.tree.Freezes(),
		ContainerMemory: usable && !slices.Contains(r.dockerGaps, noContainerMemory),
		ContainerCPU:    usable && !slices.Contains(r.dockerGaps, noContainerCPU),
	}
	r.describeIsolation(&can)
	return can
}

// Cores is the CPU that the machine, and the node's own cgroup, allow now.
func (r *Runtime) Cores() float64 { return r.tree.Cores() }

// Survivors lists the containers that Start could adopt, or has. There are none
// without Docker.
func (r *Runtime) Survivors(ctx context.Context) ([]Survivor, error) {
	if !r.Capabilities().Docker {
		return nil, nil
	}
	return r.engine.Survivors(ctx)
}

// Sweep removes this node's containers, and their secrets, that belong to no started
// instance. From then on it runs by itself whenever Docker comes back.
func (r *Runtime) Sweep(ctx context.Context) error {
	r.mu.Lock()
	r.swept = true
	err := r.secrets.sweep(slices.Collect(maps.Keys(r.instances)))
	r.mu.Unlock()
	if !r.Capabilities().Docker {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	return errors.Join(err, r.engine.Sweep(ctx, func(id string) bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.instances[id] != nil
	}))
}

// Close stops the instances that remain, and removes the node's cgroups and secrets.
func (r *Runtime) Close() {
	r.closing.Do(func() {
		r.cancel()
		r.watcher.Wait()
		r.mu.Lock()
		remaining := r.instances
		r.instances = nil
		r.mu.Unlock()
		var stops sync.WaitGroup
		for _, i := range remaining {
			stops.Go(i.Stop)
		}
		stops.Wait()
		r.spare.Close()
		if err := errors.Join(r.tree.Close(), r.secrets.close()); err != nil {
			r.options.Logger.Warn("cannot clear up after the functions", zap.Error(err))
		}
		if r.disarm(); r.engine != nil {
			r.engine.Close()
		}
	})
}
