package apps

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/storage/archive"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
)

func appOf(name string, functions ...string) manifest.App {
	return must.Get(manifest.ParseJSON(fmt.Appendf(nil, `{"app":%q,"functions":[{%s}]}`, name, strings.Join(functions, "},{"))))
}

func command(name, more string) string {
	return fmt.Sprintf(`"name":%q,"command":["run"]%s`, name, more)
}

func forbidden(err error) bool {
	fault, ok := errors.AsType[*httperr.Error](err)
	return ok && fault.Slug == httperr.Forbidden
}

func upload(t *testing.T, n *testNode, who scope.Scope, content string) (hash string) {
	dir := t.TempDir()
	must.Succeed(t, os.WriteFile(filepath.Join(dir, "code"), []byte(content), 0o600))
	var packed bytes.Buffer
	hash = must.Get(archive.Pack(&packed, dir))
	must.Succeed(t, n.Upload(scope.With(t.Context(), who), hash, &packed))
	return hash
}

var shopToken = scope.Scope{Name: "ci", Apps: []string{"shop", "shop-*", "*__team"}}

// withNeighbours returns a node on which the admin has deployed shop and others, and a
// context with shopToken.
func withNeighbours(t *testing.T) (n *testNode, token context.Context, bankFiles string) {
	n = startCluster(t, "a")["a"]
	n.Served = func(name string) bool { return name == "built-in" || name == "upstream" }
	n.Config.Functions = []config.Function{{Name: "away"}}
	n.ReserveConfigured()
	for _, name := range []string{"vault", "unused", "granted", "shared", "shop.db", "shop-key", "shop-taken", "shop.db__other"} {
		must.Get(n.SetSecret(t.Context(), name, []byte("value")))
	}
	must.Get(n.SetSecret(t.Context(), "login", []byte("user:password")))
	must.Get(n.SetSecret(t.Context(), "docker", []byte(`{"auths":{"r.example":{"auth":"YTpi"}}}`)))
	bankFiles = upload(t, n, scope.Scope{}, "the bank's code")
	for _, app := range []manifest.App{
		appOf("gone", command("former", ""), `"name":"former-box","image":"r.example/gone:1","pull_secret":"login"`),
		appOf("bank", command("teller", `,"secrets":["vault","shared","shop-taken"],"files":{"any":"`+bankFiles+`"}`),
			`"name":"safe","image":"r.example/bank:1","pull_secret":"login"`, `"name":"till","image":"r.example/till:1","secrets":["docker"]`,
			`"name":"site","image":"nginx","secrets":["vault"]`),
		appOf("shop", command("cart", `,"secrets":["granted","shared"]`), `"name":"legacy","url":"http://192.0.2.1"`,
			`"name":"box","image":"r.example/shop:1","pull_secret":"login"`),
	} {
		must.Get(n.Deploy(t.Context(), app))
	}
	must.Get(n.Transition(t.Context(), "gone", placement.Kill))
	return n, scope.With(t.Context(), shopToken), bankFiles
}

func TestATokenGainsNothingByDeploying(t *testing.T) {
	n, token, bankFiles := withNeighbours(t)
	for what, function := range map[string]string{
		"another's secret":                     command("f", `,"secrets":["vault"]`),
		"an unused secret":                     command("f", `,"secrets":["unused"]`),
		"a secret that is not there yet":       command("f", `,"secrets":["later"]`),
		"its kind of name, in another's use":   command("f", `,"secrets":["shop-taken"]`),
		"its kind of name, in a namespace":     command("f", `,"secrets":["shop.db__other"]`),
		"reading a lent login":                 command("f", `,"secrets":["login"]`),
		"a lent login, to another registry":    `"name":"box","image":"evil.example/shop:1","pull_secret":"login"`,
		"a lent login, for another repository": `"name":"box","image":"r.example/any:1","pull_secret":"login"`,
		"a lent login, for a GPU variant":      `"name":"box","image":"r.example/shop:1","pull_secret":"login","gpu":{"image":"r.example/any","memory":1048576}`,
		"another's secret as a login":          `"name":"f","image":"evil.example/x","pull_secret":"vault"`,
		"a cached private image":               `"name":"f","image":"r.example/bank:2"`,
		"that image by digest":                 `"name":"f","image":"r.example/bank@sha256:` + strings.Repeat("0", 64) + `"`,
		"that image with pins of its own":      `"name":"f","image":"r.example/bank:1","pins":{"r.example/bank:1":["r.example/bank@sha256:0"]}`,
		"an image pulled by a config.json":     `"name":"f","image":"r.example/till:1"`,
		"a killed app's image":                 `"name":"f","image":"r.example/gone:1"`,
		"an image by the start of its ID":      `"name":"f","image":"3f"`,
		"another's files":                      command("f", `,"files":{"any":"`+bankFiles+`"}`),
		"a url":                                `"name":"f","url":"http://192.0.2.1"`,
		"a changed url":                        `"name":"legacy","url":"http://192.0.2.2"`,
		"another's function":                   command("teller", ""),
		"another app's name":                   command("bank", ""),
		"a killed app's function":              command("former", ""),
		"a configured function":                command("built-in", ""),
		"a function of a node that is away":    command("away", ""),
		"a function of a gateway":              command("upstream", ""),
		"another namespace":                    command("f__other", ""),
	} {
		if _, err := n.Deploy(token, appOf("shop", function)); !forbidden(err) {
			t.Errorf("%s: got %v", what, err)
		}
	}
	if _, err := n.DryRun(token, appOf("shop", `"name":"f","image":"evil.example/x","pull_secret":"vault"`)); !forbidden(err) {
		t.Errorf("a dry run, which asks the registry too: got %v", err)
	}
	if n.HasFiles(token, bankFiles) {
		t.Error("the token is told of another's files")
	}
	if revision := n.read().apps["shop"].Number; revision != 1 {
		t.Errorf("shop is at revision %d", revision)
	}

	own := upload(t, n, shopToken, "the shop's code")
	upload(t, n, shopToken, "the bank's code") // It has them anyway, then.
	for _, app := range []manifest.App{
		appOf("shop", command("cart", `,"secrets":["granted","shared","shop.db","shop-key"],"files":{"amd64":"`+own+`","arm":"`+bankFiles+`"}`),
			`"name":"legacy","url":"http://192.0.2.1"`, `"name":"box","image":"r.example/shop:2","pull_secret":"login"`, `"name":"web","image":"nginx"`),
		appOf("shop-two", command("anything", `,"secrets":["granted"]`)),
		appOf("api__team", command("helper__team", "")),
	} {
		if _, err := n.Deploy(token, app); err != nil {
			t.Errorf("app %s: %v", app.Name, err)
		} else if by := n.read().apps[app.Name].latest().By; by != "ci" {
			t.Errorf("app %s was deployed by %q", app.Name, by)
		}
	}
}

func TestWhatTheAdminTakesBackStaysTaken(t *testing.T) {
	n, token, _ := withNeighbours(t)
	must.Get(n.DeployAs(t.Context(), appOf("shop", command("cart", "")), forced))
	if _, err := n.Rollback(token, "shop", 0); !forbidden(err) {
		t.Errorf("a rollback to a revision with secrets that it has lost: got %v", err)
	}
	must.Get(n.Transition(token, "shop", placement.Kill))
	must.Succeed(t, n.CheckFunction(token, "cart"))
	must.Get(n.Deploy(t.Context(), appOf("bank", command("cart", ""))))
	must.Get(n.Transition(t.Context(), "bank", placement.Kill))
	if _, err := n.Deploy(token, appOf("shop", command("cart", ""))); !forbidden(err) || !forbidden(n.CheckFunction(token, "cart")) {
		t.Errorf("a name that another app had after it: got %v", err)
	}
}

func TestATokenCanPromoteWhatTheAdminGranted(t *testing.T) {
	n, token, _ := withNeighbours(t)
	must.Get(n.DeployAs(t.Context(), appOf("shop", command("cart", `,"secrets":["vault"]`)), adminapi.Release{Canary: 10}))
	must.Get(n.Scale(token, adminapi.Scale{Function: "cart", Min: 1, Max: 2}))
	must.Get(n.Promote(token, "shop"))
}

func TestAnImageNamedInAdvanceWaitsForItsRegistry(t *testing.T) {
	n, token, _ := withNeighbours(t)
	must.Get(n.Deploy(token, appOf("shop-two", `"name":"early","image":"r.example/next:1"`)))
	obstacle := func() string {
		g := n.read()
		return g.obstacle(g.apps["shop-two"], g.functions["early"].spec)
	}
	before := obstacle()
	must.Get(n.Deploy(t.Context(), appOf("next", `"name":"next","image":"r.example/next:1","pull_secret":"login"`)))
	if after := obstacle(); before != "" || !strings.Contains(after, "private to another app") {
		t.Errorf("its obstacle was %q, and is %q", before, after)
	}
}

func TestATokenRunsNoImageThatOnlyTheNodesHave(t *testing.T) {
	n, token, _ := withNeighbours(t)
	pinned := func(app, function, image, pin string) manifest.App {
		return appOf(app, fmt.Sprintf(`"name":%q,"image":%q,"pins":{%[2]q:[%q]}`, function, image, pin))
	}
	loaded, pushed := "sha256:"+strings.Repeat("1", 64), "own@sha256:"+strings.Repeat("2", 64)
	if err := n.checkProvenance(token, pinned("shop", "f", "own:1", loaded)); !forbidden(err) {
		t.Errorf("an image that was loaded on a node: got %v", err)
	}
	must.Succeed(t, n.checkProvenance(token, pinned("shop", "f", "own:1", pushed)))
	must.Succeed(t, n.checkProvenance(token, pinned("shop", "box", "r.example/shop:1", loaded))) // The admin has deployed that tag.
	if held := n.holdings(pinned("bank", "f", "own:1", loaded).Functions); !slices.Contains(held, heldImage+repositoryOf("own")) {
		t.Errorf("an app with a loaded image holds only %v", held)
	}
}

func TestATokenSeesAndSetsOnlyItsOwn(t *testing.T) {
	n, token, _ := withNeighbours(t)
	for name, may := range map[string]bool{
		"granted": true, "shop.db": true, "shop.new": true, "shop-new": true, "tls.key__team": true,
		"shared": false, "login": false, "vault": false, "unused": false, "new": false, "shop-taken": false, "shop.db__other": false,
	} {
		if _, err := n.SetSecret(token, name, nil); may && err != nil || !may && !forbidden(err) {
			t.Errorf("setting %s: got %v", name, err)
		}
		if _, err := n.RemoveSecret(token, name); forbidden(err) == may {
			t.Errorf("removing %s: got %v", name, err)
		}
	}
	var listed []string
	for _, s := range n.Secrets(token) {
		listed = append(listed, fmt.Sprint(s.Name, s.UsedBy))
	}
	if want := []string{"granted[cart]", "login[box]", "shared[cart]", "shop-key[]"}; !slices.Equal(listed, want) {
		t.Errorf("it sees the secrets %v, not %v", listed, want)
	}
	if apps := n.Apps(token, true); len(apps) != 1 || apps[0].Name != "shop" {
		t.Errorf("it sees the apps %+v", apps)
	}
	must.Get(n.Deploy(t.Context(), appOf("bank", command("shop-bank", ""))))
	if _, err := n.Scale(token, adminapi.Scale{Function: "shop-banc", Min: 1, Max: 1}); err == nil || strings.Contains(err.Error(), "bank") {
		t.Errorf("a misspelt name: got %v", err)
	}
	// Async calls' filters trim a name.
	for _, name := range []string{"shop-bank", "shop-bank ", "", "built-in"} {
		if err := n.CheckFunction(token, name); !forbidden(err) {
			t.Errorf("function %q: got %v", name, err)
		}
	}
}
