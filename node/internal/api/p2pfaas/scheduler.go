package p2pfaas

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/sys/goruntime"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func (d *Dialect) schedulerRoutes() http.Handler {
	mux := http.NewServeMux()
	hello := greeting(`{"name":"p2pfaas-scheduler","version":"` + schedulerVersion + `","version_commit":"xxx"}`)
	mux.Handle("GET /{$}", hello)
	mux.Handle("POST /{$}", hello)
	mux.Handle("GET /monitoring/load", route(d.load))
	mux.Handle("GET /configuration", route(func(w http.ResponseWriter, _ *http.Request) error {
		return writeJSON(w, http.StatusOK, d.capacityOf(d.current()))
	}))
	mux.Handle("POST /configuration", d.changing(d.merging(d.editCapacity, d.applyCapacity)))
	mux.Handle("GET /configuration/scheduler", route(func(w http.ResponseWriter, _ *http.Request) error {
		return writeJSON(w, http.StatusOK, d.scheme().spec)
	}))
	mux.Handle("POST /configuration/scheduler", d.changing(d.merging(d.editScheduler, d.applyScheduler)))
	d.addSystemRoutes(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name, isCall := strings.CutPrefix(r.URL.Path, dispatch.Prefix); {
		case !isCall:
			mux.ServeHTTP(w, r)
		case name == "" || strings.Contains(name, "/"):
			http.NotFound(w, r)
		case r.Method != http.MethodGet && r.Method != http.MethodPost:
			w.Header().Set("Allow", "GET, POST")
			w.WriteHeader(http.StatusMethodNotAllowed)
		default:
			d.call(w, r)
		}
	})
}

func (d *Dialect) load(w http.ResponseWriter, _ *http.Request) error {
	load := d.Dispatcher.Load()
	w.Header().Set("X-P2pfaas-Load", strconv.Itoa(load.Running))
	w.Header().Set("X-P2pfaas-Maxload", strconv.Itoa(load.Slots))
	w.Header().Set("X-P2pfog-Queue-Length", strconv.Itoa(load.Queued)) // So the original spells it.
	return nil
}

// capacity is the slots and the queue.
type capacity struct {
	Slots   int  `json:"parallel_running_functions_max"`
	Queue   int  `json:"queue_length_max"`
	Queuing bool `json:"queue_enabled"`
}

// check applies the limits of the settings slots and queue.
func (c capacity) check() error {
	return errors.Join(within("parallel_running_functions_max", c.Slots, 1, 1<<16), within("queue_length_max", c.Queue, 0, 1<<20))
}

func (d *Dialect) capacityOf(s settings) capacity {
	if s.Capacity != nil {
		return s.Capacity.Value
	}
	return d.configured()
}

// configured is never learned: P2PFaaS's clients read it, and its schedulers go by it.
func (d *Dialect) configured() capacity {
	c := capacity{cmp.Or(d.Config.Slots, goruntime.Cores()), d.Config.Queue, true}
	if c.Queue == scheduler.AutoQueue {
		c.Queue = scheduler.MinQueue
	}
	return c
}

func (d *Dialect) editCapacity(body []byte, s *settings) error {
	c := d.capacityOf(*s)
	if err := merge(body, &c); err != nil {
		return err
	}
	s.Capacity = &override[capacity]{c, d.configuredCapacity()}
	return coded(codeMalformed, c.check())
}

func (d *Dialect) applyCapacity() error {
	c := d.capacityOf(d.settings)
	if !c.Queuing {
		c.Queue = 0
	}
	d.Dispatcher.Resize(c.Slots, c.Queue)
	return nil
}

// scheme describes what decides now, however it was chosen.
func (d *Dialect) scheme() *scheme {
	tag, routing := d.Policy.Adopted()
	if s, ours := tag.(*scheme); ours {
		return s
	}
	if routing.Learner != "" {
		return describePolicy("plug-in", nil)
	}
	return describePolicy(routing.Policy, routing.Options)
}

func (d *Dialect) editScheduler(body []byte, s *settings) error {
	var spec schedulerSpec
	if err := merge(body, &spec); err != nil {
		return coded(codeMalformed, err)
	}
	chosen, err := translate(spec)
	if err == nil {
		s.Scheduler = &override[schedulerSpec]{chosen.spec, d.configuredRouting()}
	}
	return err
}

func (d *Dialect) applyScheduler() error {
	if d.settings.Scheduler == nil {
		return nil
	}
	s, err := translate(d.settings.Scheduler.Value)
	if err != nil {
		return err
	}
	if s.routing.Tag = s; s.types > 0 {
		if err := d.Policy.DeclareTypes(s.types); err != nil {
			return err
		}
		s.routing.Built, s.routing.Save, s.routing.Import = &learning{d.coach.Coached, d.coach, s.types}, d.coach.save, d.coach.load
	}
	return d.Policy.Adopt(s.routing)
}
