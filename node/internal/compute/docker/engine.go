// Package docker runs the functions that are given as an image, through the
// Engine API of a Docker on the same machine.
//
// Each container is labelled with its node and instance, and is as far apart as the
// engine's [Isolation] says. Containers outlive a node that dies: the next one adopts those
// that it still wants and sweeps away the rest. A container without this node's
// label is never touched.
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

const (
	labelNode     = "dunlin.node"
	labelInstance = "dunlin.instance"
	labelFunction = "dunlin.function"
	labelSpec     = "dunlin.spec"
	labelPort     = "dunlin.port"
	labelNote     = "dunlin.note"

	// callTimeout bounds any request but a pull or a stream.
	callTimeout = time.Minute
	pullTimeout = 30 * time.Minute
)

// Isolation is how far containers are kept apart.
type Isolation int

const (
	// Open containers are on Docker's default bridge, and publish their port on loopback.
	Open Isolation = iota
	// Apart ones cannot reach each other, and have bounds on their processes and /tmp. They publish
	// their port only if this machine has no address on their bridge.
	Apart
	// Sealed ones never publish it, and take connections from the node alone. That takes root.
	Sealed
)

// Engine is one node's view of Docker. It is safe for concurrent use.
type Engine struct {
	// Isolation may be set before the first use.
	Isolation Isolation

	node   string
	client atomic.Pointer[client.Client]

	mu      sync.Mutex // orders changes of client
	version string     // of Docker's API, as client has it
}

func (e *Engine) api() *client.Client { return e.client.Load() }

// New prepares a client without contacting Docker. An empty address means
// $DOCKER_HOST, or else the usual socket.
func New(address, nodeID string) (*Engine, error) {
	address = cmp.Or(address, os.Getenv(client.EnvOverrideHost), client.DefaultDockerHost)
	if address[0] == '/' {
		address = "unix://" + address
	}
	if !isLocal(address) {
		return nil, fmt.Errorf("the Docker address %q is not on this machine: use unix:///PATH or tcp://127.0.0.1:PORT", address)
	}
	api, err := client.New(client.WithHost(address))
	if err != nil {
		return nil, fmt.Errorf("the Docker address %q: %w", address, err)
	}
	e := &Engine{node: nodeID}
	e.client.Store(api)
	return e, nil
}

// isLocal matters because ports and secrets reach containers only on this machine.
func isLocal(address string) bool {
	u, err := url.Parse(address)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // The zero address is not loopback.
	return u.Scheme == "unix" && u.Path != "" || u.Scheme == "tcp" && (ip.IsLoopback() || u.Hostname() == "localhost")
}

// Close drops the connections to Docker, and leaves containers as they are.
func (e *Engine) Close() { _ = e.api().Close() } // It has no way to fail.

// Ping says why Docker cannot be used now, if it cannot. If Docker's API has another
// version than before, it makes a new client: one never moves to a higher version,
// and an upgraded Docker may refuse the old.
func (e *Engine) Ping(ctx context.Context) error {
	ping, err := e.api().Ping(ctx, client.PingOptions{})
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if ping.APIVersion == e.version {
		return nil
	}
	fresh, err := client.New(client.WithHost(e.api().DaemonHost()))
	if err != nil {
		return err
	}
	if ping, err = fresh.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true}); err != nil {
		return errors.Join(err, fresh.Close())
	}
	e.version = ping.APIVersion
	return e.client.Swap(fresh).Close()
}

// Limits reports whether Docker can enforce a memory limit, and a CPU quota.
func (e *Engine) Limits(ctx context.Context) (memory, cpu bool, err error) {
	result, err := e.api().Info(ctx, client.InfoOptions{})
	return result.Info.MemoryLimit, result.Info.CPUCfsQuota && result.Info.CPUCfsPeriod, err
}

// Survivor is a running or paused container of this node's.
type Survivor struct {
	ID, Name, Note string
	Paused         bool
}

func (e *Engine) list(ctx context.Context, stoppedToo bool) ([]container.Summary, error) {
	own := client.Filters{}.Add("label", labelNode+"="+e.node)
	result, err := e.api().ContainerList(ctx, client.ContainerListOptions{All: stoppedToo, Filters: own})
	if err != nil {
		return nil, fmt.Errorf("listing containers: %w", err)
	}
	return result.Items, nil
}

// Survivors lists this node's containers that are running or paused.
func (e *Engine) Survivors(ctx context.Context) ([]Survivor, error) {
	containers, err := e.list(ctx, false)
	var found []Survivor
	for _, c := range containers {
		found = append(found, Survivor{c.Labels[labelInstance], c.Labels[labelFunction], c.Labels[labelNote], c.State == container.StatePaused})
	}
	return found, err
}

// Sweep removes this node's containers, except those of wanted instances.
func (e *Engine) Sweep(ctx context.Context, wanted func(instanceID string) bool) error {
	containers, err := e.list(ctx, true)
	for _, c := range containers {
		if !wanted(c.Labels[labelInstance]) {
			err = errors.Join(err, e.remove(ctx, c.ID))
		}
	}
	return err
}

func (e *Engine) remove(ctx context.Context, id string) error {
	_, err := e.api().ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	if err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("removing the container %.12s: %w", id, err)
	}
	return nil
}

func (e *Engine) inspect(ctx context.Context, id string) (container.InspectResponse, error) {
	result, err := e.api().ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	c := result.Container
	if err == nil && (c.State == nil || c.Config == nil || c.NetworkSettings == nil) {
		err = errors.New("the engine's description of the container is incomplete")
	}
	return c, err
}
