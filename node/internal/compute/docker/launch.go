package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
	"github.com/dunlin-faas/dunlin/node/internal/compute/sandbox"
)

const defaultPort = 8080

// SecretsDir is where a container finds its secrets. They are also at
// /var/openfaas/secrets, where functions written for OpenFaaS look.
const SecretsDir = "/run/secrets"

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Spec describes an instance's container. The function's Port is given as $PORT. By
// default it is the image's only exposed TCP port, or else 8080. Without a ReadyPath,
// any HTTP reply shows it ready.
type Spec struct {
	manifest.Function
	// ID is the instance's.
	ID string
	// Login is from [FindLogin], or empty.
	Login string
	// Device is the UUID or index of a GPU to give it, or empty.
	Device string
	// SecretsFrom is a folder on this machine to mount read-only, or empty.
	SecretsFrom string
	// Spills leaves its /tmp on disk, and without a bound.
	Spills bool
	// Note comes back in a Survivor.
	Note string
	// Paused is as in [process.Plan].
	Paused bool
	Logger *zap.Logger
	Log    *process.Log
}

// fingerprint covers all that shapes the container. Maps print in order of key.
func (s Spec) fingerprint(isolation Isolation) string {
	text := fmt.Sprintf("%q %q %d %q %d %q", s.Image, s.Command, s.Port, s.Env, s.Memory, s.SecretsFrom)
	if s.Device != "" || s.ReadOnly {
		text += fmt.Sprintf(" %q %t", s.Device, s.ReadOnly)
	}
	if isolation != Open {
		text += fmt.Sprint(" isolation ", isolation)
	}
	for _, pin := range s.Pins[s.Image] {
		text += " " + pin
	}
	return fmt.Sprintf("v1:%x", sha256.Sum256([]byte(text)))
}

// Service keeps one container alive.
type Service struct {
	*process.Service
	engine *Engine
	spec   Spec
	// These are as of the last pull.
	build string
	image client.ImageInspectResult
	leave atomic.Bool
}

// Supervise runs the image as [process.Keep] describes. It adopts a running or
// paused container of the same instance and spec, and replaces any other of that
// instance. Pulling does not count towards the start timeout.
func (e *Engine) Supervise(spec Spec, onChange func(process.State)) (*Service, error) {
	// An image's ID passes too.
	if _, err := reference.ParseAnyReference(spec.Image); err != nil {
		return nil, fmt.Errorf("image %q is not a name such as ghcr.io/team/app:1.2: %w", spec.Image, err)
	}
	spec.Logger = cmp.Or(spec.Logger, zap.NewNop()).With(zap.String("function", spec.Name))
	spec.Log = cmp.Or(spec.Log, process.NewLog(0))
	s := &Service{engine: e, spec: spec}
	s.Service = process.Keep(process.Plan{
		Adopt: s.adopt, Prepare: s.pull, Launch: s.launch,
		Paused: spec.Paused, StartTimeout: time.Duration(spec.StartTimeout), Logger: spec.Logger, Log: spec.Log,
	}, onChange)
	return s, nil
}

// Detach is Stop, but leaves the container running for a later node to adopt.
func (s *Service) Detach() {
	s.leave.Store(true)
	s.Stop()
}

// name is the same at each launch, so Docker itself rules out a second container.
func (s *Service) name() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", s.engine.node, s.spec.ID))
	return fmt.Sprintf("dunlin-%x", sum[:10])
}

func (s *Service) pull(ctx context.Context) (err error) {
	s.build, s.image, err = s.engine.ensureImage(ctx, Image{s.spec.Image, s.spec.Pins[s.spec.Image], s.spec.Login})
	return err
}

func (s *Service) launch() (process.Run, error) {
	// Breaking off would leave a container that nobody knows of.
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	bridge, err := s.engine.Bridge(ctx) // It may have been pruned.
	if err != nil {
		return nil, err
	}
	options := s.configure(s.image)
	// Before Docker 28, the local network can reach a port that is published on loopback.
	if isolation := s.engine.Isolation; isolation == Sealed || isolation == Apart && bridge.IsValid() {
		options.HostConfig.PortBindings = nil
	}
	created, err := s.engine.api().ContainerCreate(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("creating the container: %w", err)
	}
	for _, warning := range created.Warnings {
		s.spec.Logger.Warn("Docker has a warning about the container", zap.String("warning", warning))
	}
	var c container.InspectResponse
	if _, err = s.engine.api().ContainerStart(ctx, created.ID, client.ContainerStartOptions{}); err == nil {
		c, err = s.engine.inspect(ctx, created.ID)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting the container: %w", err), s.engine.remove(ctx, created.ID))
	}
	return s.watch(c, "all"), nil
}

// adopt returns nil if there is nothing to adopt, and the name is then free.
func (s *Service) adopt() (process.Run, error) {
	// Breaking off would leave the container behind, with nobody to stop it.
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if err := s.engine.Ping(ctx); err != nil {
		return nil, fmt.Errorf("asking Docker: %w", err)
	}
	c, err := s.engine.inspect(ctx, s.name())
	switch {
	case errdefs.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("asking Docker: %w", err)
	case c.Config.Labels[labelNode] != s.engine.node:
		return nil, fmt.Errorf("the container %s is not this node's: remove or rename it", s.name())
	case !c.State.Running || c.Config.Labels[labelSpec] != s.spec.fingerprint(s.engine.Isolation):
		return nil, s.engine.remove(ctx, c.ID)
	}
	s.spec.Logger.Info("adopted a container", zap.String("container", s.name()), zap.Bool("paused", c.State.Paused))
	return s.watch(c, "100"), nil
}

func (s *Service) innerPort(image client.ImageInspectResult) network.Port {
	var exposed []network.Port
	if image.Config != nil {
		for text := range image.Config.ExposedPorts {
			if port, err := network.ParsePort(text); err == nil && port.Proto() == network.TCP {
				exposed = append(exposed, port)
			}
		}
	}
	if s.spec.Port == 0 && len(exposed) == 1 {
		return exposed[0]
	}
	port, _ := network.PortFrom(uint16(cmp.Or(s.spec.Port, defaultPort)), network.TCP) // Only an empty protocol fails.
	return port
}

func (s *Service) configure(image client.ImageInspectResult) client.ContainerCreateOptions {
	spec, port := s.spec, s.innerPort(image)
	number := strconv.Itoa(int(port.Num()))
	var env []string
	for name, value := range process.ServerEnv(spec.Env) {
		if name != "PORT" {
			env = append(env, name+"="+value)
		}
	}
	slices.Sort(env)
	// An OpenFaaS watchdog does not read PORT, but the server behind it may.
	if !isWatchdog(env) && (image.Config == nil || !isWatchdog(image.Config.Env)) {
		env = append(env, "PORT="+number)
	}
	host := &container.HostConfig{
		PortBindings: network.PortMap{port: {{HostIP: loopback}}},
		SecurityOpt:  []string{"no-new-privileges"},
		// The second figure is memory and swap together.
		Resources: container.Resources{Memory: spec.Memory, MemorySwap: spec.Memory},
		// Docker's default keeps output without bound, or where it cannot be read back.
		LogConfig: container.LogConfig{Type: "json-file", Config: map[string]string{"max-size": "4m", "max-file": "2"}},
	}
	if spec.Device != "" {
		// This is what docker run --gpus device=ID asks for.
		host.DeviceRequests = []container.DeviceRequest{{DeviceIDs: []string{spec.Device}, Capabilities: [][]string{{"gpu"}}}}
	}
	if spec.ReadOnly {
		// Docker's default is noexec, but many runtimes unpack programs and libraries there.
		host.ReadonlyRootfs, host.Tmpfs = true, map[string]string{"/tmp": "exec"}
	}
	if s.engine.Isolation != Open {
		// With raw sockets it could pose as the gateway to its neighbours.
		host.NetworkMode, host.CapDrop, host.PidsLimit = ownNetwork, []string{"NET_RAW"}, new(int64(sandbox.MaxProcesses))
		if !spec.Spills {
			host.Tmpfs = map[string]string{"/tmp": fmt.Sprint("exec,mode=1777,size=", sandbox.Space(spec.Memory))}
		}
	}
	if s.engine.Isolation == Apart {
		host.Sysctls = map[string]string{"net.ipv4.ip_default_ttl": strconv.Itoa(sandbox.ContainerTTL)}
	}
	if spec.SecretsFrom != "" {
		for _, target := range []string{SecretsDir, "/var/openfaas/secrets"} {
			host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: spec.SecretsFrom, Target: target, ReadOnly: true})
		}
	}
	return client.ContainerCreateOptions{Name: s.name(), HostConfig: host, Config: &container.Config{
		Image: s.build, Cmd: process.ExpandPort(spec.Command, number), Env: env,
		ExposedPorts: network.PortSet{port: {}},
		Labels: map[string]string{
			labelNode: s.engine.node, labelInstance: spec.ID, labelFunction: spec.Name,
			labelSpec: spec.fingerprint(s.engine.Isolation), labelPort: number, labelNote: spec.Note,
		},
	}}
}
