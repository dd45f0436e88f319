//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/test/chaos/internal/history"
)

var errUnsound = errors.New("the cluster did not become sound again")

// audit waits until the idle cluster is sound, and records how it then is.
func (r *run) audit(ctx context.Context, healed history.Span) error {
	var a history.Audit
	err := await(ctx, r.patience, func() error {
		a = history.Audit{Nodes: make([]history.Node, len(r.hosts))}
		dirs := cgroups()
		var group sync.WaitGroup
		for i, h := range r.hosts {
			group.Go(func() { a.Nodes[i] = h.observe(ctx, dirs) })
		}
		group.Wait()
		if len(r.history.Unsound(a)) > 0 {
			return errUnsound
		}
		return nil
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	a.At = r.now()
	a.Took = a.At - healed.End
	r.history.Audits = append(r.history.Audits, a)
	for _, h := range r.hosts {
		log := h.newLog()
		for _, match := range conflictEvent.FindAllStringSubmatch(log, -1) {
			r.history.Conflicts = append(r.history.Conflicts, history.Conflict{Key: match[1], Node: h.Name, Seen: a.At})
		}
		if strings.Contains(log, siteTakenBack) {
			for _, key := range []string{appKey + site, secretKey + site} {
				r.history.Undone = append(r.history.Undone, history.Conflict{Key: key, Node: h.Name, Seen: a.At})
			}
		}
	}
	return err
}

var conflictEvent = regexp.MustCompile(`"kind":"conflict".*a change to (\S+) made here`)

const siteTakenBack = `"kind":"taken-back","app":"` + site + `"`

// newLog returns the whole lines that the node has logged since the last time.
func (h *host) newLog() string {
	log := h.Log()
	end := strings.LastIndexByte(log, '\n') + 1
	log, h.logRead = log[min(h.logRead, end):end], end
	return log
}

func (h *host) observe(ctx context.Context, cgroups []string) history.Node {
	n := history.Node{Name: h.Name, Versions: map[string]int64{}, Replicas: map[string]history.Replicas{}}
	n.Found.Processes = len(h.functionProcesses())
	n.Found.Cgroups = h.countCgroups(cgroups)
	for _, step := range []func(context.Context, *history.Node) error{h.observeLoad, h.observePeers, h.observeApps, h.observeKept, h.observeSite} {
		if err := step(ctx, &n); err != nil {
			n.Error = err.Error()
			break
		}
	}
	return n
}

func (h *host) observeLoad(ctx context.Context, n *history.Node) error {
	m, metricsErr := h.Metrics(ctx)
	n.Slots = int(m.Sum("dunlin_running_calls") + m.Sum("dunlin_queued_calls"))
	n.Unfinished = int(m.Sum("dunlin_async_unfinished_calls") + m.Sum("dunlin_async_pending_callbacks"))
	n.Goroutines = int(m.Sum("go_goroutines")) - h.inbound()
	for _, name := range []string{"dunlin_running_calls", "dunlin_queued_calls", "dunlin_async_unfinished_calls", "go_goroutines"} {
		if _, exists := m[name]; !exists && metricsErr == nil {
			metricsErr = fmt.Errorf("there is no metric %s", name)
		}
	}
	routing, routingErr := h.Routing(ctx)
	n.PluginDown = h.plugin != "" && (routing.LearnerLink == nil || !routing.LearnerLink.Connected || routing.LearnerLink.Slow)
	var err error
	n.Found.Containers, err = h.engine.containers(ctx)
	return errors.Join(metricsErr, routingErr, err)
}

func (h *host) observePeers(ctx context.Context, n *history.Node) error {
	view, err := h.Peers(ctx)
	n.Offers = map[string][]string{}
	for _, p := range view.Peers {
		if p.State == "alive" {
			n.Alive, n.Offers[p.Name] = append(n.Alive, p.Name), slices.Sorted(slices.Values(p.Functions))
		}
	}
	slices.Sort(n.Alive)
	return err
}

func (h *host) observeApps(ctx context.Context, n *history.Node) error {
	var apps []adminapi.App
	var secrets []adminapi.Secret
	err := errors.Join(
		h.Admin.Do(ctx, http.MethodGet, adminapi.AppsPath+"?all=true", nil, &apps),
		h.Admin.Do(ctx, http.MethodGet, adminapi.SecretsPath, nil, &secrets))
	for _, s := range secrets {
		n.Versions[secretKey+s.Name] = s.Updated.UnixMicro()
	}
	for _, app := range apps {
		n.Versions[appKey+app.Name] = app.Version
		why := app.Waiting
		for _, f := range app.Functions {
			n.Replicas[f.Name] = history.Replicas{Min: f.Min, Max: f.Max, Ready: f.Ready, All: len(f.Instances)}
			for _, p := range f.Pending {
				why += p.Reason
			}
			for _, i := range f.Instances {
				if i.Node == h.Name {
					expect(n, i)
				}
			}
		}
		if !app.Settled {
			n.Unsettled = append(n.Unsettled, app.Name+" "+why)
		}
	}
	return err
}

// expect adds what an idle instance may hold.
func expect(n *history.Node, i adminapi.Instance) {
	n.Instances++
	switch {
	case i.State == "cold":
	case i.Function == "boxed":
		n.Expected.Containers++
	case i.Function == "script" || i.Function == batch || strings.HasPrefix(i.Function, "spare"):
		n.Expected.Cgroups++
	default:
		n.Expected.Cgroups++
		n.Expected.Processes++
	}
}

func (h *host) observeSite(ctx context.Context, n *history.Node) error {
	if len(n.Unsettled) > 0 {
		return nil
	}
	got, err := fetch(ctx, http.MethodGet, h.URL+"/function/"+site+"/state", "")
	if err == nil && got.status != http.StatusOK {
		err = fmt.Errorf("the site answers with status %d: %s", got.status, got.body)
	}
	files, secret, _ := strings.Cut(got.body, " ")
	n.Values = map[string]string{appKey + site: files, secretKey + site: secret}
	return err
}

// see says which of the hosts does not take exactly the others for alive, if any.
func see(ctx context.Context, hosts []*host) error {
	want := slices.Sorted(slices.Values(names(hosts)))
	for _, h := range hosts {
		var n history.Node
		if err := h.observePeers(ctx, &n); err != nil {
			return err
		}
		if !slices.Equal(n.Alive, want) {
			return fmt.Errorf("%s takes %v for alive", h.Name, n.Alive)
		}
	}
	return nil
}

func names(hosts []*host) (list []string) {
	for _, h := range hosts {
		list = append(list, h.Name)
	}
	return list
}
