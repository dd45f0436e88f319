package host

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
)

// Runnable is a function with all that it takes to run it, whether it is configured
// or deployed, and whether for calls or for a job's tasks.
type Runnable struct {
	manifest.Function
	// These are for a deployed function.
	App           string
	AppRevision   int32
	SealedSecrets map[string][]byte
	FileSources   []string
	// dir is the working folder, unless the function has files.
	dir string
	// scratch is a task's folder on disk.
	scratch string
}

// Configured returns the function of that name in the node's configuration, or nil.
// It has no Memory, and its Timeout is zero if it is the node's.
func (h *Host) Configured(name string) *Runnable {
	if at := slices.IndexFunc(h.Config.Functions, func(f config.Function) bool { return f.Name == name }); at >= 0 {
		return new(h.runnable(h.Config.Functions[at]))
	}
	return nil
}

func (h *Host) runnable(f config.Function) Runnable {
	r := Runnable{dir: f.Dir}
	if r.SetConfig(f); f.Timeout == h.Config.Timeout {
		r.Timeout = 0
	}
	return r
}

// specOf gathers what a run needs to start, on the device if one is named.
func (h *Host) specOf(ctx context.Context, r *run, device string) (spec instance.Spec, err error) {
	i := r.of
	spec = instance.Spec{Function: i.Function, ID: r.id, Configured: i.App == "", Dir: i.dir, Scratch: i.scratch, Log: r.log}
	if r.adopts {
		r.log.Seen = h.lastOutput(i)
	}
	if device != "" {
		spec.OnDevice(device)
	}
	switch {
	case i.origin == configured && r.floats:
		spec.Port = i.GPU.Port // Unlike a manifest, a configuration leaves the default to the image.
	case i.origin == configured:
		spec.Unchecked = true // Its calls say what is wrong, and the node still starts.
	case i.origin == deployed && !r.floats:
		text, err := json.Marshal(note{noteVersion, i.id, i.App, i.revision, i.born, device, i.AppRevision})
		if err != nil {
			return spec, err
		}
		spec.Note = string(text)
	}
	revision := ""
	if i.AppRevision > 0 {
		revision = strconv.Itoa(int(i.AppRevision))
	}
	spec.DefaultEnv("DUNLIN_APP", i.App)
	spec.DefaultEnv("DUNLIN_REVISION", revision)
	if err = h.openSecrets(&spec, i.SealedSecrets); err != nil {
		return spec, err
	}
	if hash := spec.FilesFor(runtime.GOARCH); hash != "" {
		if err = h.Cluster.FetchFiles(ctx, hash, i.FileSources); err == nil {
			spec.Dir, err = h.Files.Unpacked(hash)
		}
		if err != nil {
			return spec, fmt.Errorf("cannot get its files: %w", err)
		}
	}
	return spec, nil
}

// openSecrets keeps a pull_secret from the function, unless that lists it as well.
func (h *Host) openSecrets(spec *instance.Spec, sealed map[string][]byte) (err error) {
	spec.SecretValues = map[string][]byte{}
	for name, value := range sealed {
		if spec.SecretValues[name], err = catalogue.OpenSecret(name, value, h.Key); err != nil {
			return fmt.Errorf("secret %s: %w", name, err)
		}
	}
	if spec.PullSecretValue = spec.SecretValues[spec.PullSecret]; !slices.Contains(spec.Secrets, spec.PullSecret) {
		delete(spec.SecretValues, spec.PullSecret)
	}
	return nil
}

// ResolveImage implements HostService.
func (h *Host) ResolveImage(ctx context.Context, r *hostv1.ResolveImageRequest) (*hostv1.ResolveImageResponse, error) {
	var spec instance.Spec
	if err := json.Unmarshal(r.GetFunction(), &spec.Function); err != nil || len(spec.Images()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the function has no image")
	}
	if err := h.openSecrets(&spec, r.GetSecrets()); err != nil {
		return nil, err
	}
	image, err := spec.ImageNamed(r.GetImage())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	answer := new(hostv1.ResolveImageResponse)
	if answer.Published, answer.Local, err = h.runtime.ResolveImage(ctx, image, r.GetAskRegistry()); err != nil {
		answer.Problem = validText(err.Error())
	}
	return answer, nil
}
