package p2pfaas

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

// The original relays these routes to an OpenFaaS gateway. Here the cluster is one.
func (d *Dialect) addSystemRoutes(mux *http.ServeMux) {
	handle := func(pattern string, code int, serve func(http.ResponseWriter, *http.Request) (any, error)) {
		mux.Handle(pattern, d.deploying(func(w http.ResponseWriter, r *http.Request) error {
			answer, err := serve(w, r)
			if err == nil {
				return writeJSON(w, http.StatusOK, answer)
			}
			if _, has := errors.AsType[*fault](err); has {
				return err
			}
			return coded(code, err)
		}))
	}
	handle("GET /system/functions", codeGateway, func(_ http.ResponseWriter, r *http.Request) (any, error) {
		return d.Functions.List(r.Context(), "")
	})
	handle("GET /system/function/{name}", codeGateway, func(_ http.ResponseWriter, r *http.Request) (any, error) {
		return d.Functions.Describe(r.Context(), r.PathValue("name"), "")
	})
	handle("POST /system/functions", codeDeploy, d.deploy)
	handle("PUT /system/functions", codeDeploy, d.deploy)
	handle("DELETE /system/functions", codeGateway, d.remove)
	handle("POST /system/scale-function/{name}", codeGateway, d.scale)
	handle("GET /monitoring/scale-delay/{name}", codeGateway, d.timeScaling)
}

func (d *Dialect) deploy(w http.ResponseWriter, r *http.Request) (any, error) {
	var body struct {
		Deployment *openfaas.Deployment `json:"openfaas_service"`
	}
	if err := readJSON(w, r, &body); err != nil {
		return nil, coded(codeMalformed, err)
	}
	switch {
	case body.Deployment == nil:
		return nil, newFault(codeMalformed, `wrap the deployment as {"openfaas_service": {...}}; faas-cli works on the node's main port`)
	case r.Method == http.MethodPut:
		return d.Functions.Update(r.Context(), *body.Deployment)
	}
	return d.Functions.Create(r.Context(), *body.Deployment)
}

func (d *Dialect) remove(w http.ResponseWriter, r *http.Request) (any, error) {
	var body struct{ FunctionName, Namespace string }
	if err := readJSON(w, r, &body); err != nil || body.FunctionName == "" {
		return nil, newFault(codeMalformed, `name the function, as in {"functionName": "NAME"}`)
	}
	return d.Functions.Remove(r.Context(), body.FunctionName, body.Namespace)
}

func (d *Dialect) scale(w http.ResponseWriter, r *http.Request) (any, error) {
	var body struct{ Replicas *int }
	if err := readJSON(w, r, &body); err != nil || body.Replicas == nil {
		return nil, newFault(codeMalformed, `give a count, as in {"replicas": 2}`)
	}
	return d.Functions.Scale(r.Context(), r.PathValue("name"), "", *body.Replicas)
}

const scalePoll, scaleLimit = 100 * time.Millisecond, time.Minute

// timeScaling measures how long one more replica takes to be ready.
func (d *Dialect) timeScaling(_ http.ResponseWriter, r *http.Request) (answer any, err error) {
	// A second measurement would take the first one's replicas for those to put back.
	if !d.timing.CompareAndSwap(false, true) {
		return nil, errors.New("another scale-delay is being measured on this node")
	}
	defer d.timing.Store(false)
	name := r.PathValue("name")
	deployed, ok := d.Apps.Deployment(name)
	if !ok {
		return nil, fmt.Errorf("there is no deployed function named %.80q", name)
	}
	ctx, cancel := context.WithTimeout(r.Context(), scaleLimit)
	defer cancel()
	before, err := d.Functions.Describe(ctx, name, "")
	if err != nil {
		return nil, err
	}
	want, was := max(before.Replicas, before.AvailableReplicas)+1, deployed.Spec.Replicas
	if nodes := len(d.Cluster.Peers()) + 1; want > nodes {
		return nil, fmt.Errorf("a node runs one replica at most, and %s has one on each of the %d nodes", name, nodes)
	}
	began := time.Now()
	if _, err := d.Apps.Scale(ctx, adminapi.Scale{Function: name, Min: want, Max: max(want, was.Max)}); err != nil {
		return nil, err
	}
	defer func() {
		_, undone := d.Apps.Scale(context.WithoutCancel(ctx), adminapi.Scale{Function: name, Min: was.Min, Max: was.Max})
		err = errors.Join(err, undone)
	}()
	for attempts := 1; ; attempts++ {
		if now, err := d.Functions.Describe(ctx, name, ""); err == nil && now.AvailableReplicas >= want {
			return map[string]any{"approximate_delay": time.Since(began).Seconds(), "error_margin": scalePoll.Milliseconds(), "attempts": attempts}, nil
		}
		if !backoff.Sleep(ctx, scalePoll) {
			return nil, fmt.Errorf("replica %d of %s was not ready in %s; `dunlin apps` says why", want, name, time.Since(began).Round(time.Second))
		}
	}
}
