package e2e_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func as(tenant string) option { return header("X-Dunlin-Tenant", tenant) }

func standing(u user, tenant string) adminapi.Standing {
	var shares adminapi.Shares
	u.json(&shares, "shares")
	for _, s := range shares.Tenants {
		if s.Tenant == tenant {
			return s
		}
	}
	return adminapi.Standing{}
}

func TestUsageAtOneNodeCountsAtAnotherAndSurvivesRestarts(t *testing.T) {
	t.Parallel()
	own := settings{"slots": 1, "queue": 1, "policy": "local", "share_period": "1h"}
	c, nodes := form(t, own, own)
	admin := c.as(t, nodes[1])
	explain(t, nodes[0], call(nodes[0], "work", as("heavy/ada"), taking(time.Second)).ok(t))
	used := standing(admin, "heavy/ada")
	if used.SlotSeconds < 1 || used.Used != 1 {
		t.Fatalf("the other node sees %+v", used)
	}
	contains(t, admin.succeeds("shares"), "heavy/ada", "100.0%")

	g := newGate(t)
	running, _ := g.hold(t, nodes[1], "work", as("third"))
	heavy := goCall(nodes[1], "work", as("heavy/bob"))
	awaitMetric(t, nodes[1], "queued_calls", 1)
	light := goCall(nodes[1], "work", as("light"))
	receive(t, "the heavy project's answer", heavy).fails(t, http.StatusServiceUnavailable, "rejected")
	g.open()
	receive(t, "the first answer", running).ok(t)
	receive(t, "the light tenant's answer", light).ok(t)

	// Killed before it has saved anything, a node gets its usage back from its peer.
	nodes[0].Kill()
	c.start(nodes[0])
	must.Eventually(t, "the usage is back", func() bool { return standing(c.as(t, nodes[0]), "heavy/ada").SlotSeconds >= 1 })
	for _, n := range nodes {
		stop(t, n.Process)
	}
	c.start(nodes...)
	if after := standing(admin, "heavy/ada").SlotSeconds; after < used.SlotSeconds*0.99 || after > used.SlotSeconds*1.01 {
		t.Errorf("after all nodes restarted the usage is %v, want %v", after, used.SlotSeconds)
	}
}

func TestKeysNameTenantsOnceThereAreAny(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, noFunctions(), settings{"require_key": true})
	entry, admin := nodes[0], c.as(t, nodes[1])
	seen := func(options ...option) string {
		t.Helper()
		headers := call(entry, "work", options...).ok(t).echo(t).Headers
		equal(t, "the key that the function sees", headers.Get("X-Dunlin-Key"), "")
		return headers.Get("X-Dunlin-Tenant") + headers.Get("X_Dunlin_Tenant")
	}
	equal(t, "the tenant", seen(as("lab/ada")), "lab/ada")
	call(entry, "work", as("<b>/x")).fails(t, http.StatusBadRequest, "bad_header", "PROJECT/USER")
	call(nodes[1], "work").fails(t, http.StatusUnauthorized, "unauthorized", "X-Dunlin-Key")

	admin.succeeds("tenant", "set", "lab", "--share", "30")
	contains(t, admin.fails("tenant", "set", "lab", "--share", "-1"), "the share is -1")
	var users adminapi.Key
	admin.json(&users, "tenant", "key", "create", "lab/ada")
	key := header("X-Dunlin-Key", users.Secret)
	projectKey := header("X-Dunlin-Key", strings.TrimSpace(admin.succeeds("tenant", "key", "create", "lab")))
	must.Eventually(t, "the keys reach the other node", func() bool { return call(entry, "work", key).good() && call(entry, "work", projectKey).good() })

	equal(t, "a key's tenant", seen(key, as("other/eve")), "lab/ada")
	equal(t, "a project's user", seen(projectKey, as("lab/bob")), "lab/bob")
	equal(t, "a project's stranger", seen(projectKey, as("other/eve")), "lab/default")
	equal(t, "an anonymous call's tenant", seen(header("X_Dunlin_Tenant", "lab/ada")), "")
	call(entry, "work", as("lab/ada")).fails(t, http.StatusUnauthorized, "unauthorized", "not believed")
	equal(t, "the project's share", standing(admin, "lab/ada").ProjectShare, 30)
	if listing := admin.succeeds("tenant", "key", "list"); strings.Contains(listing, users.Secret) || !strings.Contains(listing, users.ID) {
		t.Errorf("the keys are listed as:\n%s", listing)
	}

	contains(t, admin.fails("tenant", "remove", "lab"), "revoke it first")
	admin.succeeds("tenant", "key", "revoke", users.ID)
	must.Eventually(t, "the key stops working", func() bool { return call(entry, "work", key).status == http.StatusUnauthorized })
}
