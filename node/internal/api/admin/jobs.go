package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/service/jobs"
)

// maxJobWait bounds how long a request is held for a job's end.
const maxJobWait = time.Minute

// AddJobs adds the routes of batch jobs.
func (a *API) AddJobs(service *jobs.Service, d *dispatch.Dispatcher) {
	job := adminapi.JobsPath + "/{id}"
	cancel := func(r *http.Request) (any, error) {
		if err := a.checkJob(r, service); err != nil {
			return nil, err
		}
		id, remove, did := r.PathValue("id"), r.Method == http.MethodDelete, "cancelled"
		if remove {
			did = "removed"
		}
		return a.Record(r, "job", "job %s was %s", id, did)(service.Cancel(r.Context(), id, remove))
	}
	a.Handle(adminapi.JobsPath, Methods{
		http.MethodGet: func(r *http.Request) (any, error) {
			list := service.List(r.Context())
			list.Jobs = slices.DeleteFunc(list.Jobs, func(j adminapi.Job) bool { return a.apps.CheckFunction(r.Context(), j.Function) != nil })
			return list, nil
		},
		http.MethodPost: func(r *http.Request) (any, error) {
			if err := a.apps.CheckFunction(r.Context(), r.URL.Query().Get("function")); err != nil {
				return nil, err
			}
			request, err := jobRequest(r, d)
			if err != nil {
				return nil, err
			}
			taken, err := service.Submit(r.Context(), request)
			return a.Record(r, "job", "job %s of function %s was submitted", taken.ID, taken.Function)(taken, err)
		},
	})
	a.Handle(job, Methods{http.MethodDelete: cancel, http.MethodGet: func(r *http.Request) (any, error) {
		var wait time.Duration
		if err := parameter(r, "wait", &wait, yamlfile.ParseDuration); err != nil {
			return nil, badRequest(err)
		}
		if err := a.checkJob(r, service); err != nil {
			return nil, err
		}
		return service.Get(r.Context(), r.PathValue("id"), !isSet(r, "brief"), min(wait, maxJobWait))
	}})
	a.Handle(job+"/cancel", Methods{http.MethodPost: cancel})
	a.mux.HandleFunc("GET "+job+"/outputs/{index}", func(w http.ResponseWriter, r *http.Request) {
		err := a.checkJob(r, service)
		if err == nil {
			err = writeOutput(w, r, service)
		}
		if err != nil {
			httperr.WriteError(w, err)
		}
	})
}

// checkJob refuses the job in the request's path if its function is outside the scope.
func (a *API) checkJob(r *http.Request, service *jobs.Service) error {
	who := scope.From(r.Context())
	if !who.Limited() {
		return nil
	}
	report, err := service.Get(r.Context(), r.PathValue("id"), false, 0)
	if err != nil {
		return err
	}
	var job adminapi.Job
	if json.Unmarshal(report, &job) != nil || a.apps.CheckFunction(r.Context(), job.Function) != nil {
		return who.Refuse("job %s is not theirs", r.PathValue("id"))
	}
	return nil
}

// parameter parses a value of the query, if it is there.
func parameter[T any](r *http.Request, name string, target *T, parse func(string) (T, error)) (err error) {
	if text := r.URL.Query().Get(name); text != "" {
		if *target, err = parse(text); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func parseMillicores(text string) (int32, error) {
	cores, err := strconv.ParseFloat(text, 64)
	if err != nil || !(cores >= 0.1 && cores <= 1024) {
		return 0, fmt.Errorf("%.40q is not a number from 0.1 to 1024", text)
	}
	return int32(math.Round(cores*10)) * 100, nil
}

func jobRequest(r *http.Request, d *dispatch.Dispatcher) (request jobs.Request, err error) {
	request.Function = r.URL.Query().Get("function")
	if err := errors.Join(
		parameter(r, "memory", &request.Memory, yamlfile.SizeBetween[int64](1<<20, 1<<44)),
		parameter(r, "cores", &request.Millicores, parseMillicores),
		parameter(r, "timeout", &request.Timeout, yamlfile.ParsePositiveDuration),
	); err != nil {
		return request, badRequest(err)
	}
	caller, err := d.Callers.Identify(r.Header)
	if err == nil {
		_, err = d.Permit(caller, request.Function)
	}
	if request.Tenant = caller.Tenant; err != nil {
		return request, err
	}
	form, err := r.MultipartReader()
	if err != nil {
		return request, badRequest(errors.New("send the inputs as multipart/form-data, as with curl -F input=@FILE"))
	}
	request.Next = func() (string, io.Reader, error) {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF: // A wrapped one is a body that broke off.
			return "", nil, err
		case err != nil:
			return "", nil, errors.New(err.Error())
		case part.FileName() == "":
			return part.FormName(), part, nil
		}
		return part.FileName(), part, nil
	}
	return request, nil
}

func writeOutput(w http.ResponseWriter, r *http.Request, service *jobs.Service) error {
	index, err := yamlfile.IntBetween(0, adminapi.MaxTasks)(r.PathValue("index"))
	if err != nil {
		return badRequest(fmt.Errorf("the task's index: %w", err))
	}
	content, size, err := service.Output(r.Context(), r.PathValue("id"), int32(index))
	if err != nil {
		return err
	}
	h := w.Header()
	h.Set("Content-Type", "application/octet-stream")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	h.Set("Content-Length", strconv.FormatInt(size, 10))
	_, _ = io.Copy(w, content) // The length tells the client that it broke off.
	return nil
}
