package instance

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/compute/docker"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
)

// containerDriver runs an image in Docker.
type containerDriver struct{ *Runtime }

func (containerDriver) Runs(f manifest.Function) bool { return f.Image != "" }

func (d containerDriver) Traits() Traits {
	t := Traits{OwnFiles: true}
	if !d.Capabilities().Docker {
		t.Lacks = "Docker"
	}
	return t
}

func (d containerDriver) Start(ctx context.Context, s Spec, report Reporter) (Workload, error) {
	if d.engine == nil {
		return nil, errors.New(d.Capabilities().NoDocker.String())
	}
	if err := d.addGateway(ctx, &s); err != nil {
		return nil, fmt.Errorf("cannot open the gateway to containers: %w", err)
	}
	image, err := s.ImageNamed(s.Image)
	if err != nil {
		return nil, err
	}
	spec := docker.Spec{
		Function: s.Function, ID: s.ID, Login: image.Login, Device: s.Device, Note: s.Note, Spills: s.Scratch != "",
		Paused: s.Paused, Logger: d.options.Logger, Log: s.Log,
	}
	var c container
	if len(s.SecretValues) > 0 {
		files := map[string][]byte{}
		for name, value := range s.SecretValues {
			files[s.SecretFile(name)] = value
		}
		if spec.SecretsFrom, c.secrets, err = d.secrets.forContainer(s.ID, files); err != nil {
			return nil, fmt.Errorf("writing its secrets: %w", err)
		}
		spec.Env[secretsVar] = docker.SecretsDir
	}
	if c.Service, err = d.engine.Supervise(spec, func(s process.State) { forward(s, report) }); err != nil {
		return nil, errors.Join(err, os.RemoveAll(c.secrets))
	}
	return c, nil
}

type container struct {
	*docker.Service
	secrets string // a folder, if it has any
}

func (c container) Stop() error {
	c.Service.Stop()
	return os.RemoveAll(c.secrets)
}

func (d containerDriver) addGateway(ctx context.Context, s *Spec) error {
	if d.options.Gateway == nil {
		return nil
	}
	bridge, err := d.engine.Bridge(ctx)
	if err != nil {
		return err
	}
	if !bridge.IsValid() {
		d.options.Logger.Warn("a container gets no DUNLIN_GATEWAY_URL, since this machine has no address on Docker's bridge; to call other functions, set it in env",
			zap.String("function", s.Name))
		return nil
	}
	url, err := d.options.Gateway.URLOn(s.Name, bridge)
	s.DefaultEnv(gatewayVar, url)
	return err
}

// ImageNamed describes one of the function's images. Without a pull_secret, any of its
// secrets that is a Docker config.json may have the login, which is how OpenFaaS gives it.
func (s Spec) ImageNamed(name string) (image docker.Image, err error) {
	image = docker.Image{Name: name, Pins: s.Pins[name]}
	if s.PullSecret != "" {
		if image.Login, err = docker.FindLogin(s.PullSecretValue, name, cmp.Or(s.cpuImage, s.Images()[0])); err != nil {
			err = fmt.Errorf("pull_secret %s: %w", s.PullSecret, err)
		}
		return image, err
	}
	for _, secret := range s.Secrets {
		if value := s.SecretValues[secret]; image.Login == "" && json.Valid(value) {
			image.Login, _ = docker.FindLogin(value, name, "") // Most secrets are something else.
		}
	}
	return image, nil
}

// ResolveImage is [docker.Engine.Resolve].
func (r *Runtime) ResolveImage(ctx context.Context, image docker.Image, askRegistry bool) (published string, local []string, err error) {
	if can := r.Capabilities(); !can.Docker {
		return "", nil, errors.New(can.NoDocker.String())
	}
	return r.engine.Resolve(ctx, image, askRegistry)
}
