// Package host owns the instances on this node: those in its configuration, and
// those that the owners of apps ask for. It has the last word on its memory,
// tells the dispatcher which instance takes a function's calls, and never stops
// one before its calls have ended.
//
// It decides nothing about where instances belong, and stores nothing: after a
// restart the owners place them again.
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

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/blobs"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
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
	Journal    *Journal
	Cluster    Cluster
	Gateway    Gateway
	Log        *zap.Logger
}

// Host runs one node's instances, and serves HostService.
type Host struct {
	hostv1.UnimplementedHostServiceServer
	Options
	runtime *instance.Runtime
	memory  int64

	alive      context.Context // ends at Close
	end        context.CancelFunc
	background sync.WaitGroup

	mu        sync.Mutex
	ledger    *placement.Ledger
	instances map[string]*hosted   // by ID
	functions map[string][]*hosted // by name, oldest first
	logs      map[string]*instance.Log
	// configured holds the instances of the configuration's functions, by name.
	configured map[string]*instance.Instance
	// variants holds their GPU variants. A function may have only that.
	variants map[string]*variant
	gpus     *devices
	leaving  bool
	// taskMillicores adds up the quotas of the tasks that run.
	taskMillicores int
	// available is the machine's spare memory as last sampled, or negative.
	available int64
}

// New starts the configured functions. Call it before the node starts any other
// process.
func New(o Options) (*Host, error) {
	rt, err := instance.NewRuntime(instance.Options{
		NodeID: o.NodeID, User: o.Config.FunctionUser, Cgroups: o.Config.Cgroups, Docker: o.Config.Docker,
		Dir: filepath.Join(o.Config.DataDir, "secrets"), Logger: o.Log,
	})
	if err != nil {
		return nil, err
	}
	h := &Host{
		Options: o, runtime: rt, memory: budget(o.Config.Memory), available: -1,
		instances: map[string]*hosted{}, functions: map[string][]*hosted{},
		logs: map[string]*instance.Log{}, configured: map[string]*instance.Instance{}, variants: map[string]*variant{},
	}
	h.ledger = placement.NewLedger(h.memory)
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
	return h, nil
}

func (h *Host) startConfigured() error {
	for _, f := range h.Config.Functions {
		spec := instance.SpecOf(f.Name, f)
		spec.Log = h.logOf(f.Name)
		if err := h.addVariables(h.alive, &spec, "", 0); err != nil {
			return err
		}
		follow := func(s instance.State) {
			h.Dispatcher.Host(f.Name, dispatch.Hosting{
				Terms: dispatch.TermsOf(f), MaxConcurrency: f.MaxConcurrency, Backend: dispatch.NewBackend(s.Pool), Standby: peerlink.Failed,
			})
		}
		if !f.GPU.IsZero() {
			if err := f.CheckGPU(); err != nil {
				return fmt.Errorf("function %s: gpu: %w", f.Name, err)
			}
			if follow = h.startConfiguredVariant(f, spec.Log); f.GPU.Only() {
				continue
			}
			giveDevice(&spec, "")
		}
		started, err := h.runtime.Start(spec, follow)
		if err != nil {
			return err
		}
		h.configured[f.Name] = started
	}
	return nil
}

// isConfigured reports whether the configuration has the function. Locked.
func (h *Host) isConfigured(name string) bool {
	return h.configured[name] != nil || h.variants[name] != nil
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
}

// Status implements HostService.
func (h *Host) Status(context.Context, *hostv1.StatusRequest) (*hostv1.StatusResponse, error) {
	can := h.runtime.Capabilities()
	s := &hostv1.StatusResponse{
		Arch: runtime.GOARCH, Labels: h.Config.Labels, Docker: can.Docker,
		MemoryBytes: h.memory, LowWaterBytes: h.Config.MemoryReserve, Versions: h.Cluster.Versions(),
	}
	for _, gap := range can.Gaps {
		s.Gaps = append(s.Gaps, fmt.Sprintf("%s: %s; %s", gap.What, gap.Why, gap.Fix))
	}
	for _, f := range h.Config.Functions {
		s.Configured = append(s.Configured, f.Name)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	s.Leaving, s.FreeBytes, s.Gpus = h.leaving, h.ledger.Free(), h.gpus.describe()
	for _, f := range h.Config.Functions {
		if why := h.variants[f.Name].problem(); why != "" {
			s.Gaps = append(s.Gaps, fmt.Sprintf("%s takes no calls on a GPU: %s", f.Name, why))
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
func (h *Host) describe(i *hosted) *hostv1.Instance {
	told := &hostv1.Instance{
		Id: i.id, App: i.app, Function: i.spec.Name, Revision: i.revision, State: string(i.state()),
		AgeNs: int64(time.Since(i.born)), Failures: i.failures,
	}
	if l := i.life; l != nil {
		told.ChargedBytes, told.UsedBytes, told.CpuNs = h.ledger.Charged(l.id), l.usage.Memory, int64(l.usage.CPU)
		l.describeGPU(told)
		_, idle := h.Dispatcher.Demand(i.spec.Name)
		// A start is a sign of demand, and a slow one must not count as idleness.
		if told.InFlight = i.inFlight; l.backend != nil {
			told.IdleNs, told.Limit = int64(min(idle, time.Since(l.readyAt))), uint32(h.Dispatcher.Limit(i.spec.Name).Calls)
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

// Events implements HostService.
func (h *Host) Events(context.Context, *hostv1.EventsRequest) (*hostv1.EventsResponse, error) {
	return &hostv1.EventsResponse{Events: h.Journal.all()}, nil
}

// FilesInUse returns the hashes of the archives that instances here need.
func (h *Host) FilesInUse() map[string]bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	hashes := map[string]bool{}
	for _, i := range h.instances {
		hashes[i.spec.FilesFor(runtime.GOARCH)] = true
	}
	return hashes
}
