//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/storage/archive"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/test/chaos/internal/history"
)

// The keys are named as in the catalogue, and so as in a report of a conflict.
// The site's function answers with its own files and secret, so its keys are
// checked by value. Spare keys are many, so that few writes hide an earlier one.
const (
	appKey, secretKey = "app/", "secret/"
	site              = "site"
	spareApps         = 4
	spareSecrets      = 32
	writeInterval     = 700 * time.Millisecond
)

// script is the exec function. It does what the function's program does.
const script = `read -r id && echo "$id" >>"$EXECUTIONS" && cat >/dev/null && printf %s "$id"`

func function(name string, low, high int, command ...string) manifest.Function {
	return manifest.Function{
		Name: name, Command: command, Replicas: manifest.Replicas{Min: low, Max: high},
		Timeout: manifest.Duration(callTimeout), SLA: manifest.Duration(time.Second),
	}
}

// loadApp has the functions of the steady load.
func (r *run) loadApp() manifest.App {
	once, again := function("once", 2, 2, r.program), function("again", len(r.hosts), len(r.hosts), r.program)
	elastic, exec := function("elastic", 0, 2, r.program), function("script", 2, 2, "sh", "-c", script)
	again.Idempotent, exec.Mode = true, "exec"
	elastic.Idle, elastic.Concurrency = manifest.Duration(time.Second), 1
	app := manifest.App{Name: "load", Functions: []manifest.Function{once, again, elastic, exec}}
	for i := range app.Functions {
		app.Functions[i].Env = map[string]string{"EXECUTIONS": r.executions}
	}
	if r.docker {
		boxed := function("boxed", 1, 1, "/function")
		boxed.Image, boxed.Idempotent = image, true
		app.Functions = append(app.Functions, boxed)
	}
	return app
}

func (r *run) startWrites(ctx context.Context, random *rand.Rand) *periodic.Group {
	return startStream(writeInterval, func() func() {
		h, app := r.entry(random), fmt.Sprint("spare", random.IntN(spareApps))
		secret, draw := fmt.Sprint("spare", random.IntN(spareSecrets)), random.IntN(10)
		// A write that fails is in the history, and the checker judges it.
		return func() {
			switch {
			case h == nil:
			case draw == 0:
				_ = r.deploySite(ctx, h)
			case draw == 1:
				_ = r.setSecret(ctx, h, site)
			case draw == 2:
				_ = r.write(ctx, h, appKey+app, "", http.MethodDelete, nil)
			case draw <= 4:
				f := function(app, 1, 1, "cat")
				f.Mode, f.Env = "exec", map[string]string{"VALUE": r.unique("v")}
				_ = r.deploy(ctx, h, f.Env["VALUE"], manifest.App{Name: app, Functions: []manifest.Function{f}})
			default:
				_ = r.setSecret(ctx, h, secret)
			}
		}
	})
}

// deploySite ships files that no node has yet.
func (r *run) deploySite(ctx context.Context, h *host) error {
	value := r.unique("v")
	folder := filepath.Join(r.cluster.Dir, value)
	defer os.RemoveAll(folder)
	if err := errors.Join(os.Mkdir(folder, 0o755), os.WriteFile(filepath.Join(folder, "version"), []byte(value), 0o644)); err != nil {
		return err
	}
	var packed bytes.Buffer
	hash, err := archive.Pack(&packed, folder)
	if err == nil {
		err = h.Admin.Do(ctx, http.MethodPut, adminapi.Named(adminapi.FilesPath, hash), packed.Bytes(), nil)
	}
	if err != nil {
		return err
	}
	f := function(site, 2, 2, r.program)
	f.Files, f.Secrets, f.Env = map[string]string{manifest.AnyArch: hash}, []string{site}, map[string]string{"SECRET": site}
	return r.deploy(ctx, h, value, manifest.App{Name: site, Functions: []manifest.Function{f}})
}

func (r *run) deploy(ctx context.Context, h *host, value string, app manifest.App) error {
	return r.write(ctx, h, appKey+app.Name, value, http.MethodPut, app)
}

func (r *run) setSecret(ctx context.Context, h *host, name string) error {
	value := r.unique("v")
	return r.write(ctx, h, secretKey+name, value, http.MethodPut, []byte(value))
}

// write makes one change, and records it.
func (r *run) write(ctx context.Context, h *host, key, value, method string, body any) error {
	route := adminapi.SecretsPath
	if strings.HasPrefix(key, appKey) {
		route = adminapi.AppsPath
	}
	w := history.Write{Key: key, Node: h.Name, Value: value, Span: history.Span{Start: r.now()}}
	// A frozen node would act on a request after a hasty client had left, and so
	// perhaps during an audit.
	admin := h.Admin
	admin.Timeout = maxHold + patience
	var accepted adminapi.Accepted
	how := adminapi.Release{Force: r.duration == 0} // A short run has no time for a trial in each round.
	err := admin.Do(ctx, method, adminapi.Named(route, filepath.Base(key))+how.Query(), body, &accepted)
	if w.End, w.Version = r.now(), accepted.Version; err != nil {
		w.Error = err.Error()
	}
	r.record(func(h *history.History) { h.Writes = append(h.Writes, w) })
	return err
}
