package instance

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/node/internal/compute/cgroup"
	"github.com/dunlin-faas/dunlin/node/internal/compute/docker"
	"github.com/dunlin-faas/dunlin/node/internal/compute/sandbox"
)

// Isolation is what instances are kept from, besides each other.
type Isolation struct {
	// Private are the node's files and folders.
	Private []string
	// Dirs are the working folders of the configured functions.
	Dirs []string
}

// IsolationOf returns what the settings ask for, which is nil if isolation is off.
func IsolationOf(cfg config.Node) *Isolation {
	if cfg.Isolation == config.Off {
		return nil
	}
	defaultKey, _ := clusterkey.DefaultPath() // Without one there is no such file to guard.
	i := &Isolation{Private: append(cfg.SecretFiles(), defaultKey, cfg.File, cfg.DataDir, cfg.SamplesFile)}
	if cfg.AccessLog != config.Stdout {
		i.Private = append(i.Private, cfg.AccessLog)
	}
	for _, address := range []string{cfg.Docker, os.Getenv("DOCKER_HOST"), cfg.Learner, cfg.Shadow} {
		if socket, isLocal := strings.CutPrefix(address, "unix:"); isLocal {
			i.Private = append(i.Private, socket)
		}
	}
	for _, f := range cfg.Functions {
		if len(f.Command) > 0 {
			i.Dirs = append(i.Dirs, f.Dir)
		}
	}
	return i
}

// View returns what an instance's processes have of the machine's files, or nil if
// they have no sandbox.
func (i *Isolation) View(s Spec) *sandbox.View {
	if i == nil || sandbox.Probe().Means == "" {
		return nil
	}
	v := &sandbox.View{Private: slices.Clone(i.Private), Hidden: i.Dirs}
	if s.Scratch != "" {
		v.Writable = []string{s.Scratch}
	}
	if !s.Configured {
		v.ReadOnly = []string{s.Dir}
		return v
	}
	v.Writable = append(v.Writable, s.Dir)
	// The operator has named these, as in [python3, /home/pi/app.py].
	v.Borrowed = slices.DeleteFunc(slices.Clone(s.Command), func(arg string) bool { return !filepath.IsAbs(arg) })
	return v
}

// view adds the instance's folder of secrets, if it has one.
func (r *Runtime) view(s Spec, secrets string) *sandbox.View {
	v := r.options.Isolation.View(s)
	if v != nil {
		v.Private = append(v.Private, r.secrets.processRoot)
		if secrets != "" {
			v.ReadOnly = append(v.ReadOnly, secrets)
		}
	}
	return v
}

var openContainers = Gap{
	What: "a program on this machine that is no app can reach a container's port", Why: "only root can put a firewall in a container",
	Fix: "run the node as root, with CAP_SYS_ADMIN and CAP_NET_ADMIN",
}

func (r *Runtime) describeIsolation(can *Capabilities) {
	if r.options.Isolation == nil {
		can.Isolation = "off"
		return
	}
	support := sandbox.Probe()
	if can.Isolates = support.Means != ""; !can.Isolates {
		can.Isolation, can.NoCommands = "none", Gap{
			What: "deployed commands are refused, and configured ones can read the node's keys", Why: support.Why,
			Fix: support.Fix + "; or set isolation: off, if every app may read the keys and the other apps",
		}
		can.Gaps = append(can.Gaps, can.NoCommands)
	} else if can.Isolation = support.Means; support.CountsProcesses {
		can.Gaps = slices.DeleteFunc(can.Gaps, func(g Gap) bool { return g.What == cgroup.AnyProcesses })
	} else if r.tree.Version() == 0 {
		gap := r.tree.Gaps()[0]
		can.Gaps = append(can.Gaps, Gap{What: cgroup.AnyProcesses, Why: gap.Why, Fix: gap.Fix})
	}
	if can.Docker && r.containerIsolation() != docker.Sealed {
		can.Gaps = append(can.Gaps, openContainers)
	}
}

var errNoBridge = errors.New("this machine has no address on Docker's bridge, as with rootless Docker, so commands cannot be kept from containers' ports")

// checkBridge makes the containers' bridge before any sandbox that has to know its subnet.
func (r *Runtime) checkBridge(ctx context.Context) error {
	if r.engine.Isolation != docker.Apart || sandbox.Probe().Means == "" {
		return nil
	}
	bridge, err := r.engine.Bridge(ctx)
	if err == nil && !bridge.IsValid() {
		return errNoBridge
	}
	return err
}

func (r *Runtime) containerIsolation() docker.Isolation {
	switch {
	case r.options.Isolation == nil:
		return docker.Open
	case os.Geteuid() == 0 && sandbox.Probe().Means != "":
		return docker.Sealed
	}
	return docker.Apart
}
