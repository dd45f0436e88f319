package admin

import (
	"context"
	"net/http"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
	"github.com/dunlin-faas/dunlin/node/internal/service/async"
)

type asyncRoutes struct {
	calls *async.Service
	check func(ctx context.Context, function string) error
}

// AddAsync adds the routes of async calls.
func (a *API) AddAsync(calls *async.Service) {
	routes := asyncRoutes{calls, a.apps.CheckFunction}
	a.Handle(adminapi.AsyncPath, Methods{http.MethodGet: routes.list})
	a.Handle(adminapi.AsyncRetryPath, Methods{http.MethodPost: withBody(func(r *http.Request, f adminapi.AsyncFilter) (any, error) {
		sum, err := routes.change(r.Context(), f, calls.Retry)
		return a.Record(r, "async", "%d async calls were queued again", sum.Changed)(sum, err)
	})})
	a.Handle(adminapi.AsyncDiscardPath, Methods{http.MethodPost: withBody(func(r *http.Request, f adminapi.AsyncFilter) (any, error) {
		sum, err := routes.change(r.Context(), f, calls.Discard)
		return a.Record(r, "async", "%d async calls were discarded", sum.Changed)(sum, err)
	})})
}

// narrow returns filters that together match what f does within the request's scope,
// and the nodes that could not be asked.
func (a asyncRoutes) narrow(ctx context.Context, f adminapi.AsyncFilter) (filters []adminapi.AsyncFilter, failures []string, err error) {
	if f.Function != "" || !scope.From(ctx).Limited() {
		return []adminapi.AsyncFilter{f}, nil, a.check(ctx, f.Function)
	}
	all, err := a.calls.List(ctx, f, 0)
	for _, count := range all.Counts {
		if f.Function = count.Function; a.check(ctx, f.Function) == nil && !slices.Contains(filters, f) {
			filters = append(filters, f)
		}
	}
	return filters, all.Failures, err
}

func (a asyncRoutes) list(r *http.Request) (any, error) {
	limit, err := number(r, "limit", 50, 0)
	if err != nil {
		return nil, err
	}
	q := r.URL.Query()
	filters, failures, err := a.narrow(r.Context(), adminapi.AsyncFilter{
		ID: q.Get("id"), Function: q.Get("function"), Tenant: q.Get("tenant"), State: q.Get("state"), Callback: q.Get("callback"),
	})
	if err != nil {
		return nil, err
	}
	list := adminapi.AsyncList{Calls: []adminapi.AsyncCall{}, Counts: []adminapi.AsyncCount{}, Failures: failures}
	for _, f := range filters {
		part, err := a.calls.List(r.Context(), f, limit)
		if err != nil {
			return nil, err
		}
		list.Calls, list.Counts, list.Failures = append(list.Calls, part.Calls...), append(list.Counts, part.Counts...), union(list.Failures, part.Failures)
		slices.SortStableFunc(list.Calls, func(a, b adminapi.AsyncCall) int { return b.Accepted.Compare(a.Accepted) })
		list.Calls = list.Calls[:min(len(list.Calls), limit)]
	}
	if scope.From(r.Context()).ReadOnly {
		for i := range list.Calls {
			list.Calls[i].Ticket = "" // It opens the result.
		}
	}
	return list, nil
}

func (a asyncRoutes) change(
	ctx context.Context, f adminapi.AsyncFilter, change func(context.Context, adminapi.AsyncFilter) (adminapi.AsyncChange, error),
) (sum adminapi.AsyncChange, err error) {
	var filters []adminapi.AsyncFilter
	if filters, sum.Failures, err = a.narrow(ctx, f); err != nil {
		return sum, err
	}
	for _, f := range filters {
		part, err := change(ctx, f)
		if err != nil {
			return sum, err
		}
		sum.Changed, sum.Busy, sum.Failures = sum.Changed+part.Changed, sum.Busy+part.Busy, union(sum.Failures, part.Failures)
	}
	return sum, nil
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(append(a, b...))))
}
