package e2e_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// Functions reach loopback too, so a token for apps would gain these routes by deploying.
func TestP2PFaaSChangesNeedTheAdminOnceOthersDeploy(t *testing.T) {
	t.Parallel()
	c := newP2PCluster(t)
	h, reset := c.host(1, settings{}), learnerPort+"/learner/reset"
	newToken(t, h.node, adminapi.Token{Name: "reader", ReadOnly: true})
	h.get(reset).ok(t)
	token := newToken(t, h.node, adminapi.Token{Name: "ci", Apps: []string{"shop"}})
	equal(t, "without a token", h.get(reset).status, http.StatusUnauthorized)
	equal(t, "with one for apps", h.get(reset, bearer(token)).status, http.StatusForbidden)
	h.get(reset, bearer(c.Token)).ok(t)

	var events []adminapi.Event
	c.as(t, h.node).json(&events, "events")
	var authors []string
	for _, e := range events {
		if e.Kind == "p2pfaas" {
			authors = append(authors, e.Author)
		}
	}
	equal(t, "the changes' authors", strings.Join(authors, ","), ",admin")
}

func TestFunctionAccess(t *testing.T) {
	t.Parallel()
	c, url := newP2PCluster(t), serveHandlers(t, "n0")
	tells := script("tells", `echo "$DUNLIN_GATEWAY_URL" "$Http_X_Dunlin_Context"`, settings{"timeout": "10m"})
	worker := c.host(1, host(settings{"labels": settings{"role": "worker"}, "functions": []settings{
		{"name": "open", "url": url}, {"name": "keyed", "url": url, "access": "key"}, {"name": "inner", "url": url, "access": "internal"}, tells,
	}}))
	entry := c.host(2, host())
	c.await()
	u, onWorker := c.as(t, entry.node), needing("role", "worker")
	deploy := func(access string) adminapi.App {
		return u.deploy("shop", script("till", "cat", onWorker, settings{"access": "key"}), script("stock", "cat", onWorker, settings{"access": access}))
	}
	deploy("internal")
	var anyKey, tillKey adminapi.Key
	u.json(&anyKey, "tenant", "key", "create", "lab")
	u.json(&tillKey, "tenant", "key", "create", "acme", "--function", "til*")
	nobody, keyed, limited := func(*http.Request) {}, header("X-Dunlin-Key", anyKey.Secret), header("X-Dunlin-Key", tillKey.Secret)
	must.Eventually(t, "the keys have spread", func() bool {
		return call(worker.node, "till", limited).good() && call(worker.node, "till", keyed).good()
	})

	told := func(caller option) (gateway string, context option) {
		words := strings.Fields(call(worker.node, "tells", caller).ok(t).body)
		return words[0], header(contextHeader, words[1])
	}
	inside, anonymousContext := told(nobody)
	_, keyedContext := told(keyed)
	port, _, _ := strings.Cut(inside, "/from/")

	// want has the outcomes for open, then keyed and till, then inner and stock.
	type attempt struct {
		who    string
		caller option
		want   [5]int
	}
	const in, noKey, notFor, hidden = 0, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound
	try := func(base string, attempts ...attempt) {
		for _, a := range attempts {
			for i, name := range []string{"open", "keyed", "till", "inner", "stock"} {
				for way, status := range map[string]int{"/function/%s": 200, "/function/%s.openfaas-fn/path": 200, "/async-function/%s": 202} {
					if a.want[i] != in {
						status = a.want[i]
					}
					target := base + fmt.Sprintf(way, name)
					equal(t, a.who+" at "+target, fetch(client, target, a.caller).status, status)
				}
			}
		}
	}
	for _, h := range []p2pHost{worker, entry} {
		try(h.URL,
			attempt{"nobody", nobody, [5]int{in, noKey, noKey, hidden, hidden}},
			attempt{"the admin", bearer(c.Token), [5]int{in, noKey, noKey, hidden, hidden}},
			attempt{"a key", keyed, [5]int{in, in, in, hidden, hidden}},
			attempt{"a key for till", limited, [5]int{notFor, notFor, in, hidden, hidden}},
			attempt{"an echoed context", keyedContext, [5]int{in, noKey, noKey, hidden, hidden}},
			attempt{"a url", within(call(h.node, "open").echo(t).Headers), [5]int{in, noKey, noKey, in, in}},
			attempt{"a url called with a key", within(call(h.node, "open", keyed).echo(t).Headers), [5]int{in, in, in, in, in}},
		)
		unknown := call(h.node, "never")
		equal(t, "the answer for an internal function", strings.Replace(call(h.node, "inner").body, "inner", "never", 1), unknown.body)
		get(h.node, "/from/tells/function/inner").fails(t, hidden, httperr.NotFound)

		p2p := func(name string, caller option) reply { return h.post(schedulerPort+"/function/"+name, "", caller) }
		p2p("keyed", keyed).ok(t)
		contains(t, p2p("keyed", nobody).body+p2p("keyed", limited).body, "needs a tenant's API key", "is not for function")
		equal(t, "an internal function by P2PFaaS", strings.Replace(p2p("stock", keyed).String(), "stock", "never", 1), p2p("never", keyed).String())

		job := func(name string, caller option) int {
			return fetch(client, h.URL+adminapi.JobsPath+"?function="+name, bearer(c.Token), caller, header("Content-Type", "multipart/form-data; boundary=b"),
				body([]byte("--b\r\nContent-Disposition: form-data; name=\"input\"\r\n\r\nx\r\n--b--\r\n"))).status
		}
		equal(t, "jobs", [...]int{job("till", nobody), job("till", limited), job("tells", limited), job("stock", keyed)}, [...]int{noKey, 200, notFor, hidden})
	}
	try(inside,
		attempt{"a function", nobody, [5]int{in, noKey, noKey, in, in}},
		attempt{"a function called without a key", anonymousContext, [5]int{in, noKey, noKey, in, in}},
		attempt{"a function called with a key", keyedContext, [5]int{in, in, in, in, in}},
	)
	try(port, attempt{"a function after a redirect", anonymousContext, [5]int{in, noKey, noKey, in, in}})
	for _, guess := range []string{"", "/from/tells", "/from/tells.", "/from/tells.GUESS"} {
		try(port+guess, attempt{"another local process", nobody, [5]int{in, noKey, noKey, hidden, hidden}})
	}
	nested := fetch(client, inside+"/async-function/stock", body([]byte("counted"))).accepted(t)
	equal(t, "an internal function's async result", nested.reaches(t, entry.node, "done").body, "counted")

	// A container outlives its node with the URL that it was given.
	stop(t, worker.Process)
	c.start(worker.node)
	again, _ := told(nobody)
	_, path, _ := strings.Cut(again, "/from/")
	equal(t, "the URL's path after a restart", "/from/"+path, inside[len(port):])

	before := awaitApp(t, entry.node, "shop", "is back", func(a adminapi.App) bool { return a.Settled && a.Functions[1].Ready == 1 })
	after := deploy("public")
	equal(t, "the instance after a change of access", after.Functions[1].Instances[0].ID, before.Functions[1].Instances[0].ID)
	answers(t, "stock", "", worker.node, entry.node)
}
