package apps

import (
	"context"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/distribution/reference"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
)

// Nodes keep every app's files and images in one place, where a name is enough to run
// them. A token for some apps must therefore show that it could have the content anyway.

// uploads holds what tokens for some apps have lately sent to this node.
type uploads struct {
	mu   sync.Mutex
	sent held
}

func uploadKey(who scope.Scope, hash string) string { return fmt.Sprint(who.Apps, hash) }

// Upload stores an archive for a deploy to come.
func (s *Service) Upload(ctx context.Context, hash string, content io.Reader) error {
	err := s.Files.Upload(hash, content)
	if who := scope.From(ctx); err == nil && s.expectFiles(hash) && who.Limited() {
		s.uploads.mu.Lock()
		defer s.uploads.mu.Unlock()
		s.uploads.sent = s.uploads.sent.with([]string{uploadKey(who, hash)}, time.Now())
	}
	return err
}

// HasFiles reports whether the request could deploy the archive without uploading it.
func (s *Service) HasFiles(ctx context.Context, hash string) bool {
	return s.mayUseFiles(scope.From(ctx), hash) && s.expectFiles(hash)
}

func (s *Service) mayUseFiles(who scope.Scope, hash string) bool {
	s.uploads.mu.Lock()
	sent := s.uploads.sent[uploadKey(who, hash)] != 0
	if s.uploads.mu.Unlock(); sent || !who.Limited() {
		return true
	}
	for _, a := range s.goals.Load().apps {
		if who.Covers(a.name) && a.archives()[hash] {
			return true
		}
	}
	return false
}

// imageIDForm is what Docker would take for the start of any cached image's ID.
var imageIDForm = regexp.MustCompile(`^(sha256:)?[0-9a-f]+$`)

// checkProvenance refuses the files and images of a pinned manifest that are another app's.
func (s *Service) checkProvenance(ctx context.Context, spec manifest.App) error {
	who, g := scope.From(ctx), s.goals.Load()
	if !who.Limited() {
		return nil
	}
	for _, hash := range slices.Sorted(maps.Keys(hashesOf(spec))) {
		if !s.mayUseFiles(who, hash) {
			return who.Refuse("it has not uploaded the files %.12s to this node", hash)
		}
	}
	private := map[string]bool{}
	for _, a := range g.apps {
		if !who.Covers(a.name) {
			// An app that has not changed since an upgrade has no Held.
			for key := range a.Held.with(s.holdings(a.keptFunctions()), time.Now()) {
				private[key] = true
			}
		}
	}
	for _, f := range spec.Functions {
		var present manifest.Function
		if a := g.apps[spec.Name]; a != nil {
			present = a.function(f.Name)
		}
		for _, image := range f.Images() {
			pins := f.Pins[image]
			switch {
			case slices.Contains(present.Images(), image) && slices.Equal(present.Pins[image], pins):
			case imageIDForm.MatchString(image):
				return who.Refuse("the image %.80q could be the ID of another's; name it with a tag", image)
			case fromRegistry(pins): // It gave that to this function's login.
			case len(pins) > 0 && !slices.Contains(present.Images(), image):
				return who.Refuse("the nodes have %.200q, but no registry offers it to function %s, so it may be another's; push it, or have the admin deploy it once", image, f.Name)
			case private[heldImage+repositoryOf(image)]:
				return who.Refuse("%.200q is private to another app; give function %s a tag of it, and a pull_secret that the registry takes", image, f.Name)
			}
		}
	}
	return nil
}

// fromRegistry reports whether an image's pins are its registry's word, and not the nodes' copies.
func fromRegistry(pins []string) bool { return len(pins) == 1 && strings.Contains(pins[0], "@") }

// isPrivate reports whether the function has the image by a login, or from the nodes alone.
func (s *Service) isPrivate(f manifest.Function, image string) bool {
	return len(f.Pins[image]) > 0 && !fromRegistry(f.Pins[image]) || s.hasLogin(f, image)
}

// imageObstacle holds back an image that a token named before any node had it, once
// it has become private to another app.
func (g *goals) imageObstacle(a *app, f *manifest.Function) string {
	for _, image := range f.Images() {
		if a.By == "" || a.By == scope.Admin || len(f.Pins[image]) > 0 || strings.Contains(image, "@") {
			continue
		}
		key := heldImage + repositoryOf(image)
		for _, other := range g.apps {
			if other.name != a.name && other.Held[key] != 0 {
				return fmt.Sprintf("%s is private to another app, and its registry has not granted it to this one; deploy again", image)
			}
		}
	}
	return ""
}

// hasLogin reports whether the function pulls the image with credentials.
func (s *Service) hasLogin(f manifest.Function, image string) bool {
	if f.PullSecret != "" {
		return true
	}
	spec := instance.Spec{Function: f, SecretValues: map[string][]byte{}}
	for _, name := range f.Secrets {
		// A secret that does not open pulls nothing.
		spec.SecretValues[name], _ = catalogue.OpenSecret(name, s.goals.Load().secrets[name].Value, s.Key)
	}
	named, _ := spec.ImageNamed(image) // Only a pull_secret can fail.
	return named.Login != ""
}

// repositoryOf is the same for every way to write an image's name, and for all its tags.
func repositoryOf(image string) string {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return image // Docker refuses it too.
	}
	return named.Name()
}

func repositoriesOf(f manifest.Function) (repositories []string) {
	for _, image := range f.Images() {
		repositories = append(repositories, repositoryOf(image))
	}
	return repositories
}
