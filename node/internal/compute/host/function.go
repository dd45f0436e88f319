package host

import (
	"context"
	"encoding/json"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/compute/docker"
)

func (h *Host) openSecrets(sealed map[string][]byte) (secrets map[string][]byte, err error) {
	secrets = map[string][]byte{}
	for name, value := range sealed {
		if secrets[name], err = catalogue.OpenSecret(name, value, h.Key); err != nil {
			return nil, fmt.Errorf("secret %s: %w", name, err)
		}
	}
	return secrets, nil
}

// imageOf describes one of a function's images. Without a pull_secret, any of its secrets
// that is a Docker config.json may have the login, which is how OpenFaaS gives it.
func imageOf(f manifest.Function, name string, secrets map[string][]byte) (image docker.Image, err error) {
	image = docker.Image{Name: name, Pins: f.Pins[name]}
	if f.PullSecret != "" {
		if image.Login, err = docker.FindLogin(secrets[f.PullSecret], name, f.Images()[0]); err != nil {
			err = fmt.Errorf("pull_secret %s: %w", f.PullSecret, err)
		}
		return image, err
	}
	for _, secret := range f.Secrets {
		if image.Login == "" && json.Valid(secrets[secret]) {
			image.Login, _ = docker.FindLogin(secrets[secret], name, "") // Most secrets are something else.
		}
	}
	return image, nil
}

// ResolveImage implements HostService.
func (h *Host) ResolveImage(ctx context.Context, r *hostv1.ResolveImageRequest) (*hostv1.ResolveImageResponse, error) {
	var f manifest.Function
	if err := json.Unmarshal(r.GetFunction(), &f); err != nil || len(f.Images()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the function has no image")
	}
	secrets, err := h.openSecrets(r.GetSecrets())
	if err != nil {
		return nil, err
	}
	image, err := imageOf(f, r.GetImage(), secrets)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	answer := new(hostv1.ResolveImageResponse)
	if answer.Published, answer.Local, err = h.runtime.ResolveImage(ctx, image, r.GetAskRegistry()); err != nil {
		answer.Problem = validText(err.Error())
	}
	return answer, nil
}
