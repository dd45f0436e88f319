package apps

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

// registryWait is how long a deploy waits for registries, for all its images together.
const registryWait = 10 * time.Second

// pinner finds out which builds the tags of one deploy stand for.
type pinner struct {
	*Service
	goals *goals
	// nodes have Docker. The first is this one, if it has.
	nodes []discovery.Member
	// registries ends when they have had their time.
	registries context.Context
}

// pin returns the app with each image's builds filled in, so that all its instances run
// the same one, and a note for each image whose registry should have been heard.
func (s *Service) pin(ctx context.Context, spec manifest.App, v *view) (_ manifest.App, notes []string, _ error) {
	registries, cancel := context.WithTimeout(ctx, registryWait)
	defer cancel()
	p := pinner{Service: s, goals: s.goals.Load(), registries: registries}
	for _, n := range v.nodes {
		if n.status.GetDocker() {
			p.nodes = append(p.nodes, n.Member)
		}
	}
	// Functions that share an image, and the way to it, share one question.
	var mu sync.Mutex
	var refusals []error
	asked := map[string]func() []string{}
	spec.Functions = slices.Clone(spec.Functions)
	sideBySide(spec.Functions, func(i int, f manifest.Function) {
		spec.Functions[i].Pins = nil
		pinned := map[string][]string{}
		for _, image := range f.Images() {
			key := fmt.Sprint(image, f.NeededSecrets())
			mu.Lock()
			if asked[key] == nil {
				asked[key] = sync.OnceValue(func() []string {
					pins, note, err := p.resolve(ctx, f, image)
					mu.Lock()
					defer mu.Unlock()
					if refusals = append(refusals, err); note != "" {
						notes = append(notes, fmt.Sprintf("image %s: %.600s", image, note))
					}
					return pins
				})
			}
			resolve := asked[key]
			mu.Unlock()
			if pins := resolve(); len(pins) > 0 {
				pinned[image], spec.Functions[i].Pins = pins, pinned
			}
		}
	})
	return spec, notes, cmp.Or(refusals...)
}

// resolve prefers the registry's word to the copies that nodes have, which may be old.
func (p pinner) resolve(ctx context.Context, f manifest.Function, image string) (pins []string, note string, err error) {
	if old, deployed := p.goals.functions[f.Name]; deployed {
		pins = old.spec.Pins[image]
	}
	if len(p.nodes) == 0 || strings.Contains(image, "@") {
		return pins, "", nil
	}
	run := p.goals.runRequest(function{new(app), &f})
	question := func(registry bool) func(context.Context, peers.Node) (*hostv1.ResolveImageResponse, error) {
		return func(ctx context.Context, node peers.Node) (*hostv1.ResolveImageResponse, error) {
			return hostv1.NewHostServiceClient(node).ResolveImage(ctx,
				&hostv1.ResolveImageRequest{Function: run.GetFunction(), Secrets: run.GetSecrets(), Image: image, AskRegistry: registry})
		}
	}
	first, err := peers.Ask(p.registries, p.Peers, p.nodes[0].ID, registryWait, question(true))
	problem := cmp.Or(first.GetProblem(), status.Convert(err).Message())
	switch {
	case status.Code(err) == codes.InvalidArgument:
		return nil, "", refusal("function %s: %s", f.Name, problem)
	case first.GetPublished() != "":
		return []string{first.GetPublished()}, "", nil
	case problem != "" && len(pins) == 1 && strings.Contains(pins[0], "@"):
		return pins, "it stays at the build that was deployed last, since its registry gave no answer: " + problem, nil
	}

	var local []string
	for _, a := range peers.AskEach(ctx, p.Peers, p.nodes, statusTimeout, question(false)) {
		local = append(local, a.Value.GetLocal()...) // A node that is silent has none to offer.
	}
	local = slices.Compact(slices.Sorted(slices.Values(local)))
	switch {
	case len(local) == 0 && len(pins) == 0:
		return nil, "it is not pinned to a build, since no node has it and its registry gave no answer: " + problem, nil
	case !slices.ContainsFunc(local, func(pin string) bool { return !slices.Contains(pins, pin) }):
		return pins, "", nil // That a node is away, or has lost its copy, is no change.
	}
	return local, "", nil
}
