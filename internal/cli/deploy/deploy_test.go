package deploy

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
)

func serve(t *testing.T, handler http.Handler) Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return Client{Admin: adminapi.Client{URL: server.URL}, patience: time.Nanosecond}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
}

// twoFunctions returns an app whose functions share a folder, and a file in that.
func twoFunctions(t *testing.T) (manifest.App, string) {
	dir := t.TempDir()
	file := filepath.Join(dir, "build", "run")
	write(t, file, "one")
	write(t, filepath.Join(dir, "app.yml"), "app: a\nfunctions:\n- {name: f, command: [./run], files: build}\n- {name: g, command: [./run], files: build}\n")
	source, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return source.Apps[0], file
}

// store is a node that keeps archives, and takes an app only if it has its files.
type store struct {
	mu      sync.Mutex
	uploads []string
	onHead  func()
	refuse  bool
}

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	hash, isFiles := strings.CutPrefix(r.URL.Path, adminapi.FilesPath+"/")
	if isFiles && r.Method == http.MethodPut && s.refuse {
		httperr.Write(w, http.StatusRequestEntityTooLarge, httperr.BodyTooLarge, "raise max_files")
		return
	}
	body, _ := io.ReadAll(r.Body)
	switch {
	case r.Method == http.MethodHead:
		if s.onHead != nil {
			s.onHead()
		}
		if !slices.Contains(s.uploads, hash) {
			httperr.Write(w, http.StatusNotFound, httperr.NotFound, "")
		}
	case isFiles && fmt.Sprintf("%x", sha256.Sum256(body)) != hash:
		httperr.Write(w, http.StatusBadRequest, httperr.BadRequest, "wrong hash")
	case isFiles:
		s.uploads = append(s.uploads, hash)
	default:
		app, err := manifest.ParseJSON(body)
		if err != nil || !r.URL.Query().Has("dry_run") && !slices.Contains(s.uploads, app.Functions[1].FilesFor("arm")) {
			httperr.Write(w, http.StatusBadRequest, httperr.BadRequest, fmt.Sprint("no files, or ", err))
			return
		}
		fmt.Fprint(w, "{}")
	}
}

func TestFilesAreUploadedOnlyWhenTheNodeLacksThem(t *testing.T) {
	app, file := twoFunctions(t)
	node := new(store)
	client := serve(t, node)
	if _, err := client.Plan(t.Context(), app); err != nil || len(node.uploads) > 0 {
		t.Fatalf("a dry run: %v, uploads %v", err, node.uploads)
	}
	for _, step := range []struct {
		text    string
		uploads int
	}{{"one", 1}, {"one", 1}, {"two", 2}} {
		write(t, file, step.text)
		if _, err := client.Deploy(t.Context(), app); err != nil || len(node.uploads) != step.uploads {
			t.Fatalf("%+v: %v, uploads %v", step, err, node.uploads)
		}
	}
}

func TestAFailedUploadNamesItsCause(t *testing.T) {
	app, file := twoFunctions(t)
	for want, node := range map[string]*store{
		"raise max_files":           {refuse: true},
		"changed while it was read": {onHead: func() { write(t, file, "two") }},
	} {
		if _, err := serve(t, node).Deploy(t.Context(), app); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheExamplesAreValid(t *testing.T) {
	folders, _ := filepath.Glob("../../../deploy/examples/*")
	if len(folders) == 0 {
		t.Fatal("found no example")
	}
	for _, folder := range folders {
		source, err := Load(folder)
		if err == nil {
			_, _, err = pack(t.Context(), source.Apps[0])
		}
		if err != nil {
			t.Error(err)
		}
	}
}

// replay answers with each value in turn, and then with the last for ever.
func replay[T any](values ...T) http.HandlerFunc {
	var mu sync.Mutex
	return func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_ = json.NewEncoder(w).Encode(values[0])
		if len(values) > 1 {
			values = values[1:]
		}
	}
}

// running is revision 2 of app a, at version 10, with the given instances of f.
func running(instances ...adminapi.Instance) adminapi.App {
	return adminapi.App{
		Name: "a", Status: "running", Revision: 2, Version: 10, Earlier: []int{1},
		Functions: []adminapi.Function{{Name: "f", Instances: instances}},
	}
}

func current(state string, failures int) adminapi.Instance {
	return adminapi.Instance{
		ID: "new", Function: "f", Node: "n1", NodeID: "id1", Current: true, State: state,
		Failures: failures, Failure: "exit status 3", Stderr: []string{"no such module"},
	}
}

func with(app adminapi.App, change func(*adminapi.App)) adminapi.App {
	change(&app)
	return app
}

func pending(app adminapi.App, transient bool) adminapi.App {
	app.Functions[0].Pending = []adminapi.Pending{{Function: "f", Count: 1, Reason: "no room", Transient: transient}}
	return app
}

func checkOutcome(t *testing.T, err error, want []string) {
	t.Helper()
	if _, unfinished := errors.AsType[*Unfinished](err); unfinished != (want != nil) || want == nil && err != nil {
		t.Fatalf("got %v, want %q", err, want)
	}
	for _, text := range want {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q is not in:\n%v", text, err)
		}
	}
}

func TestWaitEndsWithWhatBecameOfTheChange(t *testing.T) {
	old := adminapi.Instance{ID: "old", Function: "f", Node: "n0", NodeID: "id0", State: "ready"}
	oldFailed := adminapi.Instance{ID: "old", State: "failed"}
	starting := running(current("starting", 0))
	settled := with(running(current("ready", 0)), func(a *adminapi.App) { a.Settled = true })
	later := func(change func(*adminapi.App)) adminapi.App {
		return with(with(settled, change), func(a *adminapi.App) { a.Version++ })
	}
	type views = []adminapi.App
	for name, c := range map[string]struct {
		views views
		want  []string
	}{
		"settles":                {views{starting, settled}, nil},
		"a stale view":           {views{with(settled, func(a *adminapi.App) { a.Version-- }), running(current("failed", 1))}, []string{"has failed"}},
		"an update fails":        {views{running(old, current("failed", 1))}, []string{"exit status 3", "no such module", "keeps serving", "dunlin rollback a"}},
		"fails between looks":    {views{starting, running(current("starting", 1))}, []string{"exit status 3"}},
		"failed long ago":        {views{running(current("starting", 4)), running(current("starting", 4)), settled}, nil},
		"the old revision fails": {views{running(oldFailed, current("starting", 0)), settled}, nil},
		"killed while failing":   {views{with(running(current("failed", 1)), func(a *adminapi.App) { a.Status = "exited" }), settled}, nil},
		"does not fit":           {views{pending(running(), false)}, []string{"no room", "stays pending"}},
		"an update is pending":   {views{pending(running(old), false)}, []string{"no room", "keeps serving", "dunlin rollback a"}},
		"fits soon":              {views{pending(running(), true), pending(running(), true), settled}, nil},
		"pending while starting": {views{pending(running(current("starting", 0)), false), pending(running(current("starting", 0)), false), settled}, nil},
		"scaled meanwhile":       {views{starting, later(func(*adminapi.App) {})}, nil},
		"a later deploy":         {views{later(func(a *adminapi.App) { a.Revision++ })}, []string{"superseded", "revision 3"}},
		"a simultaneous deploy":  {views{starting, later(func(a *adminapi.App) { a.Deployed = time.Unix(1, 0) })}, []string{"superseded"}},
		"killed meanwhile":       {views{starting, later(func(a *adminapi.App) { a.Status = "exited" })}, []string{"now exited"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := serve(t, replay(c.views...)).Wait(t.Context(), adminapi.Accepted{App: "a", Revision: 2, Version: 10})
			checkOutcome(t, err, c.want)
		})
	}
}

func TestAnInterruptedWaitSaysWhatIsLeft(t *testing.T) {
	client := serve(t, replay(running(current("starting", 0))))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	client.Note = func(string) { cancel() }
	_, err := client.Wait(ctx, adminapi.Accepted{App: "a", Revision: 2, Version: 10})
	checkOutcome(t, err, []string{"stopped waiting", "f on n1: starting", "The change stands"})
}

func TestWaitEmptyEndsWithWhatBecameOfTheDrain(t *testing.T) {
	here := adminapi.Instance{Function: "f", NodeID: "id0", State: "ready", Current: true}
	full := []adminapi.Node{{ID: "id0", Name: "n0", Instances: []adminapi.Instance{here}}}
	empty := []adminapi.Node{{ID: "id0", Name: "n0"}}
	silent := []adminapi.Node{{ID: "id0", Name: "n0", Error: "no answer"}}
	for name, c := range map[string]struct {
		app  adminapi.App
		want []string
	}{
		"moves":                 {running(here, current("starting", 0)), nil},
		"has nowhere to go":     {pending(running(here), false), []string{"no room", "--undo"}},
		"its replacement fails": {running(here, current("failed", 1)), []string{"exit status 3"}},
		"is paused":             {with(running(here), func(a *adminapi.App) { a.Status = "paused" }), []string{"dunlin resume a"}},
		"another app is stuck":  {pending(running(), false), nil},
	} {
		t.Run(name, func(t *testing.T) {
			mux := http.NewServeMux()
			mux.Handle(adminapi.NodesPath, replay(silent, full, full, full, empty))
			mux.Handle(adminapi.AppsPath, replay([]adminapi.App{c.app}))
			_, err := serve(t, mux).WaitEmpty(t.Context(), "n0")
			checkOutcome(t, err, c.want)
		})
	}
}
