package openfaas

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/openfaasv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/service/apps"
)

const (
	scaleInterval = time.Second
	// rateWindow is how many intervals a rate is the mean of, so that one burst of
	// a few calls starts nothing.
	rateWindow = 5
	// restWait bounds the wait for a function that was scaled to zero to get there.
	restWait, restPoll = 5 * time.Second, 100 * time.Millisecond
)

// Scale makes replicas the function's minimum until its next deploy. With 0 it
// also stops the instances, unless calls keep them busy; the next call starts one.
func (s *Service) Scale(ctx context.Context, name, namespace string, replicas int) (adminapi.Accepted, error) {
	if replicas < 0 || replicas > manifest.MaxReplicas {
		return adminapi.Accepted{}, httperr.New(httperr.BadRequest, "replicas must be a whole number from 0 to %d", manifest.MaxReplicas)
	}
	d, err := s.changeable(ctx, name, namespace)
	if err != nil {
		return adminapi.Accepted{}, err
	}
	most := d.Spec.Replicas.Max
	if scaling, ok := scalingOf(d); ok {
		most = scaling.Max
	}
	accepted, err := s.apps.Scale(ctx, adminapi.Scale{Function: d.Spec.Name, Min: replicas, Max: max(replicas, most)})
	if err != nil {
		return accepted, err
	}
	// The demand of a moment ago may reach the owner after it has been told to forget.
	ctx, cancel := context.WithTimeout(ctx, restWait)
	defer cancel()
	for {
		if s.rest(ctx, d) != nil || replicas > 0 || !s.isWarm(ctx, d) || !backoff.Sleep(ctx, restPoll) {
			return accepted, nil // The change stands, and takes effect once the function is idle.
		}
	}
}

func (s *Service) rest(ctx context.Context, d apps.Deployment) error {
	_, err := peers.Ask(ctx, s.Peers, s.apps.OwnerID(d.App), peerTimeout, func(ctx context.Context, owner peers.Node) (any, error) {
		return openfaasv1.NewDialectServiceClient(owner).Rest(ctx, &openfaasv1.RestRequest{Function: d.Spec.Name})
	})
	if errors.Is(err, peers.ErrLeft) {
		return nil // The next owner is asked next time.
	}
	return err
}

func (s *Service) isWarm(ctx context.Context, d apps.Deployment) bool {
	app, _ := s.apps.App(ctx, d.App) // One that is gone has no instances.
	f := functionOf(app, d.Spec.Name)
	return f.Wanted > 0 || slices.ContainsFunc(f.Instances, func(i adminapi.Instance) bool {
		return i.State == string(placement.StateReady) || i.State == string(placement.StateStarting)
	})
}

func scalingOf(d apps.Deployment) (openfaas.Scaling, bool) {
	if !openfaas.Translated(d.Spec) {
		return openfaas.Scaling{}, false
	}
	scaling, _, err := openfaas.ScalingOf(d.Spec.Labels)
	return scaling, err == nil
}

// scaleByRate adds to placement, which follows the calls in flight, what the labels
// ask of the functions that this node places: replicas for the calls a second, and
// a minimum that lasts until scale-to-zero is due.
func (s *Service) scaleByRate(ctx context.Context) {
	scalings := map[string]openfaas.Scaling{}
	for _, d := range s.apps.Deployments() {
		if scaling, ok := scalingOf(d); ok && d.Spec.Replicas.Min < d.Spec.Replicas.Max && s.apps.OwnerID(d.App) == s.NodeID {
			scalings[d.Spec.Name] = scaling
		}
	}
	counts := map[string]map[string]uint64{}
	if len(scalings) > 0 {
		for id, report := range s.reports(ctx, true) {
			counts[id] = report.GetCalls()
		}
	}
	s.traffic.observe(time.Now(), counts, scalings, func(function string, replicas int) {
		// Instances share a node only where their limits hold the function back.
		s.apps.Want(function, min(replicas, len(counts)))
	})
}

// traffic turns the nodes' counts of calls into wanted replicas.
type traffic struct {
	mu sync.Mutex
	at time.Time
	// counts are as of at, by node and function.
	counts    map[string]map[string]uint64
	functions map[string]*flow
}

// flow is one function's recent calls.
type flow struct {
	// rates holds the calls a second in each of the last intervals.
	rates    [rateWindow]float64
	lastCall time.Time
}

// observe calls want for each function that needs replicas.
func (t *traffic) observe(now time.Time, counts map[string]map[string]uint64, scalings map[string]openfaas.Scaling, want func(string, int)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	flows := make(map[string]*flow, len(scalings))
	for _, name := range slices.Sorted(maps.Keys(scalings)) {
		f := t.functions[name]
		if f == nil {
			// Its last call is unknown, so a new owner waits the whole time.
			f = &flow{lastCall: now}
		}
		flows[name] = f
		copy(f.rates[1:], f.rates[:])
		f.rates[0] = 0
		for id, calls := range counts {
			// A node that is new, or has started afresh, counts from the next time.
			if before, known := t.counts[id]; known && calls[name] > before[name] {
				f.rates[0] += float64(calls[name]-before[name]) / now.Sub(t.at).Seconds()
				f.lastCall = now
			}
		}
		mean := 0.0
		for _, rate := range f.rates {
			mean += rate / rateWindow
		}
		if replicas := scalings[name].Replicas(mean, now.Sub(f.lastCall)); replicas > 0 {
			want(name, replicas)
		}
	}
	t.at, t.counts, t.functions = now, counts, flows
}

// rest forgets a function's calls, and has placement do so before the next observe.
func (t *traffic) rest(function string, placementToo func(string)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.functions == nil {
		t.functions = map[string]*flow{}
	}
	t.functions[function] = &flow{}
	placementToo(function)
}
