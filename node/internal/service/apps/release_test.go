package apps

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/discovery"
	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
)

var forced = adminapi.Release{Force: true}

// behave has each instance take calls, as its program's name and its secret say. Locked.
func (h *fakeHost) behave() {
	for at, was := range h.instances {
		i, run := proto.CloneOf(was), h.runs[was.GetId()]
		h.instances[at] = i
		token, _ := catalogue.OpenSecret("token", run.GetSecrets()["token"], h.apps.Key) // Most have none.
		switch program := string(run.GetFunction()); {
		case strings.Contains(program, `"crashing`), string(token) == "wrong":
			i.State, i.Failures, i.Failure = string(placement.StateFailed), 1, "exit status 3"
		case strings.Contains(program, `"failing`):
			i.Calls, i.FailedCalls = i.GetCalls()+20, i.GetFailedCalls()+20
		default:
			i.Calls += 20
		}
	}
}

func (n *testNode) app(t *testing.T) adminapi.App { return must.Get(n.App(t.Context(), "shop")) }

// runs lists what shop's instances were started from.
func runs(nodes map[string]*testNode) (all []*hostv1.RunRequest) {
	for _, n := range nodes {
		h := n.host.(*fakeHost)
		h.mu.Lock()
		for _, i := range h.instances {
			all = append(all, h.runs[i.GetId()])
		}
		h.mu.Unlock()
	}
	return all
}

// rests waits until shop has settled with that many instances, which must all run the program.
func rests(t *testing.T, nodes map[string]*testNode, replicas int, program string) (app adminapi.App) {
	t.Helper()
	for _, n := range nodes {
		n.settled(t, replicas)
		app = n.app(t)
	}
	for _, run := range runs(nodes) {
		if !bytes.Contains(run.GetFunction(), fmt.Appendf(nil, "%q", program)) {
			t.Fatalf("want only %s, and there is %s", program, run.GetFunction())
		}
	}
	return app
}

func remove(nodes map[string]*testNode, name string) {
	nodes[name].Close()
	nodes[name].member.Leave()
	delete(nodes, name)
	for _, n := range nodes {
		n.PeerLeft(discovery.Member{ID: name})
	}
}

func TestWorseReleasesAreTakenBackAndTheGoodOneStays(t *testing.T) {
	t.Parallel()
	nodes, ctx := startCluster(t, "a", "b", "c"), t.Context()
	n := nodes["a"]
	must.Get(n.Deploy(ctx, shop("v0", 2, "")))
	rests(t, nodes, 2, "v0")
	if accepted := must.Get(n.Deploy(ctx, shop("v1", 2, ""))); !accepted.Trial || accepted.Revision != 2 {
		t.Errorf("an update was accepted as %+v", accepted)
	}
	rests(t, nodes, 2, "v1")

	two := shop("v2", 2, "")
	two.Functions = append(two.Functions, shop("crashing", 1, "").Functions[0])
	two.Functions[1].Name = "till"
	for want, spec := range map[string]manifest.App{
		"calls failed, against 0 of the old": shop("failing", 2, ""),
		"exit status 3":                      two,
		"no such program":                    shop("broken", 2, ""),
		`no node has the label "zone=moon"`:  shop("v1", 2, `,"constraints":{"zone":"moon"}`),
	} {
		number := must.Get(n.Deploy(ctx, spec)).Revision
		app := rests(t, nodes, 2, "v1")
		if back := app.TakenBack; back == nil || back.Revision != number || !strings.Contains(back.Reason, want) || app.Revision != 2 {
			t.Errorf("want %q; the app is at %d, after %+v", want, app.Revision, back)
		}
	}
	for _, want := range []string{"v1", "v0"} {
		must.Get(n.Rollback(ctx, "shop", 0))
		rests(t, nodes, 2, want)
	}
}

func TestAnotherOwnerHealsTheGoodRevisionAndEndsTheTrial(t *testing.T) {
	t.Parallel()
	nodes, ctx := startCluster(t, "a", "b", "c", "d"), t.Context()
	must.Get(nodes["a"].Deploy(ctx, shop("v1", 2, "")))
	owner := rests(t, nodes, 2, "v1").Owner
	must.Get(nodes[owner].DeployAs(ctx, shop("failing", 2, ""), adminapi.Release{Canary: 20}))
	nodes[owner].settled(t, 4)
	remove(nodes, owner)
	var n *testNode
	for _, n = range nodes {
		n.settled(t, 4)
	}
	must.Eventually(t, "the canary is found worse", func() bool {
		compared := n.app(t).Trial.Functions
		return len(compared) == 1 && compared[0].Worse != "" && compared[0].Old.Failed == 0 && compared[0].Percent == 20
	})
	if routed := (*n.routed.Load())["cart"]; routed.Canary == "" || routed.CanaryShare != 0.2 {
		t.Errorf("routing was told %+v", routed)
	}
	must.Get(n.Deploy(ctx, shop("failing", 2, ""))) // It is no longer held.
	if app := rests(t, nodes, 2, "v1"); app.TakenBack == nil {
		t.Errorf("the app is %+v", app)
	}
}

func TestTheLastGoodRevisionOutlastsForcedOnes(t *testing.T) {
	t.Parallel()
	nodes, ctx := startCluster(t, "a"), t.Context()
	n := nodes["a"]
	must.Get(n.Deploy(ctx, shop("v1", 1, "")))
	rests(t, nodes, 1, "v1")
	for i := range keptRevisions + 2 {
		program := fmt.Sprint("failing", i)
		must.Get(n.DeployAs(ctx, shop(program, 1, ""), forced))
		rests(t, nodes, 1, program)
	}
	must.Get(n.Rollback(ctx, "shop", 0))
	rests(t, nodes, 1, "v1")

	before := n.revisionOn(t)
	if must.Get(n.Restart(ctx, "shop", forced)); n.revisionOn(t) == before || n.app(t).Revision != 1 {
		t.Errorf("after a restart the app is %+v", n.app(t))
	}
}

func TestAWrongSecretIsTakenBackAndItsFormerValueStaysInUse(t *testing.T) {
	t.Parallel()
	nodes, ctx := startCluster(t, "a"), t.Context()
	n := nodes["a"]
	const secret = `,"secrets":["token"]`
	has := func(program, want string) {
		t.Helper()
		rests(t, nodes, 1, program)
		if got := must.Get(catalogue.OpenSecret("token", runs(nodes)[0].GetSecrets()["token"], n.Key)); string(got) != want {
			t.Errorf("the instance has %q, want %q", got, want)
		}
	}
	must.Get(n.SetSecret(ctx, "token", []byte("one")))
	// As the first release stored it, with no pins.
	must.Get(n.Catalogue.Put(appKey+"shop", fmt.Appendf(nil, `{"format":1,"status":"running","revision":1,"deploys":1,"spec":%s}`, must.Get(json.Marshal(shop("v1", 1, secret))))))
	has("v1", "one")
	if releases := must.Get(n.SetSecret(ctx, "token", []byte("wrong"))).Releases; len(releases) != 1 || !releases[0].Trial {
		t.Errorf("the releases are %+v", releases)
	}
	has("v1", "one")
	if notes := must.Get(n.Deploy(ctx, shop("v2", 1, secret))).Notes; len(notes) != 1 || !strings.Contains(notes[0], "former value of the secret token") {
		t.Errorf("the deploy notes %q", notes)
	}
	has("v2", "one")
	if behind := n.Secrets(ctx)[0].Behind; !slices.Equal(behind, []string{"shop"}) {
		t.Errorf("%q are behind", behind)
	}

	// A deploy at a node that had not heard of a new value replaces that value's release.
	unaware, _ := n.Catalogue.Get(appKey + "shop")
	must.Get(n.SetSecretAs(ctx, "token", []byte("two"), forced))
	must.Get(n.Catalogue.Put(appKey+"shop", unaware.Value))
	has("v2", "two")
	must.Get(n.Rollback(ctx, "shop", 0))
	has("v1", "one")

	must.Get(n.Transition(ctx, "shop", placement.Kill))
	if must.Get(n.RemoveSecret(ctx, "token")); len(n.Catalogue.List(secretKey)) > 0 {
		t.Error("a former value outlasts its secret")
	}
}

func TestFilesGoWithTheirRevisions(t *testing.T) {
	t.Parallel()
	n, ctx := startCluster(t, "a")["a"], t.Context()
	upload := func(content string) string {
		hash := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
		must.Succeed(t, n.Files.Put(hash, strings.NewReader(content)))
		return hash
	}
	var hashes []string
	unnamed := upload("for a deploy to come")
	for i := range 8 {
		hashes = append(hashes, upload(fmt.Sprint(i)))
		must.Get(n.DeployAs(ctx, shop("v1", 1, fmt.Sprintf(`,"files":{"any":%q}`, hashes[i])), forced))
		if n.settled(t, 1); i == 2 && !n.HasFiles(ctx, hashes[2]) {
			t.Fatal("the files that run are missing")
		}
	}
	// Left are the last good revision's, those that a client was told of, and the latest.
	want := []string{hashes[0], hashes[2], hashes[5], hashes[6], hashes[7]}
	must.Eventually(t, "the other files are gone", func() bool {
		return slices.Equal(slices.DeleteFunc(slices.Clone(hashes), func(hash string) bool { return !n.Files.Has(hash) }), want)
	})
	if !n.Files.Has(unnamed) {
		t.Error("an upload was removed before its deploy")
	}
}

func TestReleasesThatMakeNoSenseAreRefused(t *testing.T) {
	t.Parallel()
	n, ctx, canary := startCluster(t, "a")["a"], t.Context(), adminapi.Release{Canary: 10}
	refused := func(want string) func(adminapi.Accepted, error) {
		return func(_ adminapi.Accepted, err error) {
			t.Helper()
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
	const secret = `,"secrets":["token"]`
	must.Get(n.SetSecret(ctx, "token", nil))
	refused("nothing to run beside")(n.DeployAs(ctx, shop("v1", 1, secret), canary))
	must.Get(n.Deploy(ctx, shop("v1", 1, secret)))
	refused("has no canary")(n.Promote(ctx, "shop"))
	refused("no calls to split")(n.DeployAs(ctx, shop("v1", 2, secret), canary))
	refused("no calls to split")(n.DeployAs(ctx, shop("v2", 1, `,"stateful":true`), canary))
	must.Get(n.DeployAs(ctx, shop("v2", 1, secret), canary))
	refused("has revision 2 on trial")(n.Restart(ctx, "shop", forced))
	refused("has a canary")(n.SetSecret(ctx, "token", nil))
}
