// Package host owns the instances on this node: those in its configuration, those
// that the owners of apps ask for, and jobs' tasks. It has the last word on its memory,
// tells the dispatcher which instances take a function's calls, and never stops
// one before its calls have ended.
//
// Each of them is a replica (replica.go) of a Runnable (function.go), and its programs
// share one lifecycle (run.go). deployed.go, migrate.go and adopt.go add what only a
// deployed one does, and tasks.go what a task does. health.go restarts a server that hangs,
// and state.go gives a stateful one its memory.
//
// It decides nothing about where instances belong, and stores only their history (logs.go,
// journal.go): after a restart the owners place them again.
//
// Methods that say "locked" must be called with Host.mu held.
package host

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/control/liveness"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/logstore"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/blobs"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/state"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Cluster is what a host needs from the rest of its node.
type Cluster interface {
	// Conn returns the connection to a node, this one included, or nil.
	Conn(nodeID string) grpc.ClientConnInterface
	// FetchFiles returns once the archive is in the store. It tries those nodes first.
	FetchFiles(ctx context.Context, hash string, first []string) error
	// Versions returns the version of each app in the catalogue.
	Versions() map[string]int64
	// Changed hears that an instance of the app has changed. It must not block.
	Changed(app string)
}

// Options are what New needs.
type Options struct {
	Config     config.Node
	NodeID     string
	Key        clusterkey.Key
	Dispatcher *dispatch.Dispatcher
	Files      *blobs.Store
	States     *state.Service
	Journal    *Journal
	Cluster    Cluster
	Gateway    instance.Gateway
	Log        *zap.Logger
	// Drivers have a function before the built-in ones do.
	Drivers []instance.Driver
}

// Host runs one node's instances, and serves HostService.
type Host struct {
	hostv1.UnimplementedHostServiceServer
	Options
	runtime *instance.Runtime
	memory  int64
	output  *logstore.Store

	alive      context.Context // ends at Close
	end        context.CancelFunc
	background sync.WaitGroup

	mu           sync.Mutex
	reservations *placement.Ledger
	instances    map[string]*replica      // the deployed ones, by ID
	functions    map[string][]*replica    // the deployed and configured ones, by name, oldest first
	paces        map[string]*process.Pace // by function
	gpus         *devices
	leaving      bool
	// taskMillicores adds up the quotas of the tasks that run.
	taskMillicores int
	// available is the machine's spare memory as last sampled, or negative.
	available int64
	// busyCores is what of its cores was in use then.
	busyCores float64
}

// New starts the configured functions. Call it before the node starts any other
// process.
func New(o Options) (*Host, error) {
	rt, err := instance.NewRuntime(instance.Options{
		NodeID: o.NodeID, User: o.Config.FunctionUser, Cgroups: o.Config.Cgroups, Docker: o.Config.Docker,
		Dir: filepath.Join(o.Config.DataDir, "secrets"), Gateway: o.Gateway, Drivers: o.Drivers, Logger: o.Log,
		Isolation: instance.IsolationOf(o.Config),
	})
	if err != nil {
		return nil, err
	}
	h := &Host{
		Options: o, runtime: rt, memory: budget(o.Config.Memory), available: -1,
		instances: map[string]*replica{}, functions: map[string][]*replica{},
		paces: map[string]*process.Pace{}, output: openHistory(filepath.Join(o.Config.DataDir, "logs"), o.Config.MaxLogs, o.Log),
	}
	h.reservations = placement.NewLedger(h.memory)
	h.alive, h.end = context.WithCancel(context.Background())
	h.openGPUs()
	err = h.startConfigured()
	if err == nil {
		err = h.startSampling()
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	h.background.Go(func() { periodic.Run(h.alive, liveness.Interval, h.checkHealth) })
	return h, nil
}

func (h *Host) startConfigured() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.Config.Functions {
		i := &replica{Runnable: h.runnable(f), origin: configured, id: f.Name}
		err := h.start(i, survivor{})
		if err == nil {
			h.functions[f.Name] = []*replica{i}
			if h.changed(i); !i.main.floats {
				h.await(h.alive, i.main, func() bool { return i.main.running != nil || i.main.launchErr != nil })
				err = i.main.launchErr
			}
		}
		if err != nil {
			return fmt.Errorf("function %s: %w", f.Name, err)
		}
	}
	return nil
}

// unlocked does the work without the lock. Locked.
func (h *Host) unlocked(work func()) {
	h.mu.Unlock()
	defer h.mu.Lock()
	work()
}

// spawn runs work in the background, unless the host is closing. Locked.
func (h *Host) spawn(work func()) {
	if h.alive.Err() == nil {
		h.background.Go(work)
	}
}

// Leave tells the owners, at their next round, to move everything away.
func (h *Host) Leave() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.leaving = true
}

// Close stops every instance, whatever it is doing.
func (h *Host) Close() {
	h.mu.Lock()
	h.end()
	h.mu.Unlock()
	h.background.Wait()
	h.runtime.Close()
	h.output.Close()
}

// Status implements HostService.
func (h *Host) Status(context.Context, *hostv1.StatusRequest) (*hostv1.StatusResponse, error) {
	can := h.runtime.Capabilities()
	s := &hostv1.StatusResponse{
		Arch: runtime.GOARCH, Labels: h.Config.Labels, Docker: can.Docker, Isolation: can.Isolation, NoCommands: can.NoCommands != instance.Gap{},
		MemoryBytes: h.memory, LowWaterBytes: h.Config.MemoryReserve, Versions: h.Cluster.Versions(), Cores: h.Cores(),
	}
	for _, gap := range can.Gaps {
		s.Gaps = append(s.Gaps, fmt.Sprintf("%s: %s; %s", gap.What, gap.Why, gap.Fix))
	}
	for _, f := range h.Config.Functions {
		s.Configured = append(s.Configured, f.Name)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	s.IdleCores = max(0, s.Cores-h.busyCores)
	s.Leaving, s.FreeBytes, s.Gpus = h.leaving, h.reservations.Free(), h.gpus.describe()
	for _, f := range h.Config.Functions {
		for _, r := range h.functions[f.Name][0].runs() {
			if r.floats && r.problem() != "" {
				s.Gaps = append(s.Gaps, fmt.Sprintf("%s takes no calls on a GPU: %s", f.Name, r.problem()))
			}
		}
	}
	if h.available >= 0 {
		s.FreeBytes = min(s.FreeBytes, h.available)
	}
	for _, i := range h.instances {
		s.Instances = append(s.Instances, h.describe(i))
	}
	return s, nil
}

// describe reports on one instance. Locked.
func (h *Host) describe(i *replica) *hostv1.Instance {
	told := &hostv1.Instance{
		Id: i.id, App: i.App, Function: i.Name, Revision: i.revision, State: string(i.state()),
		AgeNs: int64(time.Since(i.born)), Failures: i.failures,
	}
	if i.calls != nil {
		n, ages := i.calls.Counts()
		told.Calls, told.FailedCalls, told.LateCalls, told.AbandonedCalls, told.RunNs = n.Calls, n.Failed, n.Late, n.Abandoned, int64(n.Run)
		for _, age := range ages {
			told.RunningNs = append(told.RunningNs, int64(age))
		}
	}
	if r := i.main; r != nil {
		if r.health.out != nil {
			told.Hung = validText(r.health.out.Error())
		}
		told.Epoch = r.state.epoch
		told.ChargedBytes, told.UsedBytes, told.CpuNs = h.reservations.Charged(r.id), r.usage.Memory, int64(r.usage.CPU)
		c := r.claim
		if v := i.variant; v != nil {
			told.GpuProblem, c = v.problem(), v.claim
		} else if c.lost() {
			told.GpuProblem = validText(c.device.Fault)
		}
		if c != nil {
			told.Gpu, told.GpuBytes = validText(c.id), c.bytes
		}
		if told.InFlight, told.UsedCores = i.inFlight, i.cores; r.endpoint != nil {
			_, idle := i.calls.Demand()
			// A start is a sign of demand, and a slow one must not count as idleness.
			told.IdleNs = int64(min(idle, time.Since(r.readyAt)))
			limit := i.calls.Limit()
			shared := limit.Cause == scheduler.Unlimited || limit.Cause == scheduler.BySlots || limit.Cause == scheduler.ByCores && i.Cores.Max == 0
			told.Limit, told.OwnLimit = uint32(limit.Calls), !shared
		}
	}
	if f := i.failure; f != nil {
		told.Failure, told.Oom = validText(f.Cause.Error()), f.OOM
		for _, line := range f.Stderr {
			told.Stderr = append(told.Stderr, validText(line))
		}
	}
	return told
}

// FilesInUse returns the hashes of the archives that instances here need.
func (h *Host) FilesInUse() map[string]bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	hashes := map[string]bool{}
	for _, i := range h.instances {
		hashes[i.FilesFor(runtime.GOARCH)] = true
	}
	return hashes
}
