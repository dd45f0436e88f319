package docker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/client"
)

// Image names what a container is made from.
type Image struct {
	// Name is as the user wrote it.
	Name string
	// Pins, if there are any, are the only builds that may run: NAME@DIGEST for one
	// that can be pulled, or the ID of one that cannot.
	Pins []string
	// Login is from [FindLogin], or empty.
	Login string
}

// Resolve says what a tag stands for now. published is the registry's NAME@DIGEST, if
// that was asked for, unless this Docker has a build of its own under the tag. Otherwise
// local has the pins of this Docker's image, if it has one, even with an error.
func (e *Engine) Resolve(ctx context.Context, image Image, askRegistry bool) (published string, local []string, err error) {
	named, err := reference.ParseNormalizedNamed(image.Name)
	if err != nil {
		return "", nil, err
	}
	if err := e.Ping(ctx); err != nil {
		return "", nil, err
	}
	repository := reference.FamiliarName(named) + "@"
	if have, err := e.api().ImageInspect(ctx, image.Name); err == nil {
		local = append(slices.DeleteFunc(have.RepoDigests, func(d string) bool { return !strings.HasPrefix(d, repository) }), have.ID)
	} else if !errdefs.IsNotFound(err) {
		return "", nil, err
	}
	if unpushed := len(local) == 1; unpushed || !askRegistry {
		return "", local, nil
	}
	found, err := e.api().DistributionInspect(ctx, reference.TagNameOnly(named).String(), client.DistributionInspectOptions{EncodedRegistryAuth: image.Login})
	if err != nil {
		return "", local, err
	}
	return repository + found.Descriptor.Digest.String(), nil, nil
}

// ensureImage pulls the image if it is missing, and returns it with the name to run it by.
func (e *Engine) ensureImage(ctx context.Context, image Image) (name string, found client.ImageInspectResult, err error) {
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	// Where each node has its own build, the tag says which is this one's.
	found, err = e.api().ImageInspect(ctx, image.Name)
	if err == nil && len(image.Pins) == 0 {
		return image.Name, found, nil
	} else if err == nil && slices.Contains(image.Pins, found.ID) {
		return found.ID, found, nil
	}
	var source string
	for _, pin := range image.Pins {
		if found, err = e.api().ImageInspect(ctx, pin); err == nil {
			return pin, found, nil
		}
		if strings.Contains(pin, "@") {
			source = cmp.Or(source, pin)
		}
	}
	switch {
	case !errdefs.IsNotFound(err):
		return "", found, fmt.Errorf("looking for the image %q: %w", image.Name, err)
	case len(image.Pins) == 0:
		source = image.Name
	case source == "":
		return "", found, fmt.Errorf("this node lacks the build of %q that was deployed (%.19s), which is in no registry: push it, or load it here, and deploy again",
			image.Name, image.Pins[0])
	}
	progress, err := e.api().ImagePull(ctx, source, client.ImagePullOptions{RegistryAuth: image.Login})
	if err == nil {
		err = progress.Wait(ctx)
	}
	if err == nil {
		found, err = e.api().ImageInspect(ctx, source)
	}
	if err != nil {
		return "", found, fmt.Errorf("cannot pull the image %q (check its name and tag, and if it is private its pull_secret): %w", image.Name, err)
	}
	return source, found, nil
}
