package openfaas

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
)

func TestANamespaceIsResolvedAndTheRestLeftAlone(t *testing.T) {
	for target, want := range map[string]string{
		"/function/f.openfaas-fn":                "/function/f",
		"/function/f.openfaas-fn?a=b.c/d":        "/function/f?a=b.c/d",
		"/function/f.dev/a.b//%2F../?x=%zz":      "/function/f__dev/a.b//%2F../?x=%zz",
		"/function/.openfaas-fn":                 "/function/",
		"/function/f%2Edev":                      "/function/f%2Edev",
		"http://node/function/f.openfaas-fn/a?b": "/function/f/a?b",
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
		r.Header.Set(startHeader, "forged")
		new(Service).Adapt(w, r, "/function/")
		if r.RequestURI != want || r.URL.RequestURI() != want {
			t.Errorf("%s became %s and %s, want %s", target, r.RequestURI, r.URL.RequestURI(), want)
		}
		if got := r.Header.Get(startHeader); got == "forged" || got != w.Header().Get(startHeader) {
			t.Errorf("%s: the function's start time is %q, and the client's %q", target, got, w.Header().Get(startHeader))
		}
	}
}

// follow returns what is wanted at each second, given two nodes' counts of calls.
func follow(tr *traffic, scaling openfaas.Scaling, counts ...[2]uint64) (wanted []int) {
	for _, count := range counts {
		replicas := 0
		byNode := map[string]map[string]uint64{"a": {"f": count[0]}, "b": {"f": count[1]}}
		now := time.Unix(1e9, 0)
		if !tr.at.IsZero() {
			now = tr.at.Add(time.Second)
		}
		tr.observe(now, byNode, map[string]openfaas.Scaling{"f": scaling}, func(_ string, n int) { replicas = n })
		wanted = append(wanted, replicas)
	}
	return wanted
}

func TestReplicasFollowTheRateOfAllNodes(t *testing.T) {
	// Earlier calls do not count, and neither does the restart of node b.
	got := follow(new(traffic), openfaas.Scaling{Min: 1, Max: 3, Rate: 5},
		[2]uint64{900, 900}, [2]uint64{910, 910}, [2]uint64{920, 920}, [2]uint64{930, 0}, [2]uint64{990, 60})
	if want := []int{0, 1, 2, 2, 3}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheMinimumHoldsUntilZeroIsDue(t *testing.T) {
	var tr traffic
	scaling := openfaas.Scaling{Min: 2, Max: 3, Rate: 5, ZeroAfter: time.Minute}
	// The last request is made one cooling time early, since placement holds it that long.
	if got := slices.Index(follow(&tr, scaling, make([][2]uint64, 60)...), 0); got != 31 {
		t.Errorf("the minimum was asked for %d times, want 31", got)
	}
	if got := follow(&tr, scaling, [2]uint64{1, 0}); got[0] != 2 {
		t.Errorf("after a call %d are wanted", got[0])
	}
	tr.rest("f", func(string) {})
	if got := follow(&tr, scaling, [2]uint64{1, 0}); got[0] != 0 {
		t.Errorf("after a scale to zero %d are wanted", got[0])
	}
}

func credentialsFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCredentialsAreReadAsPeopleSaveThem(t *testing.T) {
	for text, want := range map[string]string{"pw": "admin pw", "\ufeffpw\r\n": "admin pw", "ops:p:w\n": "ops p:w", "": "", "hush\nhush": ""} {
		user, password, err := readCredentials(credentialsFile(t, text))
		if got := strings.TrimSpace(user + " " + password); got != want || (err == nil) != (want != "") || err != nil && strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: got %q and %v, want %q", text, got, err, want)
		}
	}
}

func TestAGatewayThatGivesNoListIsExplained(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	for want, answer := range map[string]http.HandlerFunc{
		"other credentials": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"status 302":        func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, elsewhere.URL, http.StatusFound) },
		"not a list":        func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) },
		"a Dunlin node":     func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(servedByHeader, "dunlin/1") },
	} {
		gateway := httptest.NewServer(answer)
		var cfg config.Node
		cfg.OpenFaaSGateway, cfg.OpenFaaSCredentialsFile = gateway.URL, credentialsFile(t, "pw")
		u, err := newUpstream(cfg, nil, zap.NewNop())
		if err != nil {
			t.Fatal(err)
		}
		if _, err := u.list(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		gateway.Close()
	}
}
