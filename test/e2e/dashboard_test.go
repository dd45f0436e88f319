package e2e_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// watcher reads a dashboard's data as its page does.
type watcher struct {
	client      *http.Client
	base, token string
}

func watch(t *testing.T, c *http.Client, link string) watcher {
	t.Helper()
	base, fragment, _ := strings.Cut(strings.TrimSpace(link), "#")
	given, err := url.ParseQuery(fragment)
	must.Succeed(t, err)
	return watcher{c, base, given.Get("token")}
}

func (w watcher) get(route string, options ...option) reply {
	return fetch(w.client, w.base+"data/"+route, append(options, method(http.MethodGet), header("Authorization", "Bearer "+w.token))...)
}

func TestDashboardShowsOtherNodesTraffic(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, settings{"functions": []settings{}, "ui": freeAddress(t)}, settings{"functions": []settings{}, "ui": "off"}, settings{"ui": "off"})
	w := watch(t, client, c.as(t, nodes[0]).succeeds("dashboard"))
	contains(t, c.as(t, nodes[1]).fails("dashboard"), "ui setting is off")
	contains(t, fetch(client, w.base, method(http.MethodGet)).ok(t).body, "<title>Dunlin</title>")
	w.get("traffic", header("Origin", nodes[0].URL)).fails(t, http.StatusForbidden, httperr.Forbidden)

	var traffic struct {
		Nodes []struct{ Name string }
		Flows []struct{ From, To int }
		Types []struct {
			Outcomes, Actions map[string]float64
			P50               float64 `json:"p50_ms"`
		}
	}
	must.Eventually(t, "a flow is shown", func() bool {
		call(nodes[1], "work", header("X-Call-Id", "seen")).ok(t)
		must.Succeed(t, json.Unmarshal([]byte(w.get("traffic").ok(t).body), &traffic))
		return len(traffic.Flows) > 0 && len(traffic.Types[0].Actions) > 0
	})
	equal(t, "flows", len(traffic.Flows), 1)
	equal(t, "the flow", traffic.Nodes[traffic.Flows[0].From].Name+">"+traffic.Nodes[traffic.Flows[0].To].Name, "n1>n2")
	if only := traffic.Types[0]; only.Outcomes["on_time"] == 0 || only.Actions["local"] > 0 || only.P50 == 0 {
		t.Errorf("the task type is shown as %+v", only)
	}
	for route, want := range map[string]string{
		"calls": `"entry":"n1"`, "missed": `"items":null`, "call?id=seen": `"places"`, "cores": `"node":"n2"`,
		"apps": "[]", "events": "[", "shares": `"tenants"`, "async": `"counts"`, "jobs": `"jobs"`, "store": `"groups"`,
	} {
		contains(t, w.get(route).ok(t).body, want)
	}
}

func TestDashboardPortThatIsTaken(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	var listen string
	var taken net.Listener
	must.Eventually(t, "a port and the one 1000 above it are free", func() bool {
		listen = freeAddress(t)
		port, err := strconv.Atoi(strings.TrimPrefix(listen, "127.0.0.1:"))
		must.Succeed(t, err)
		taken, err = net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port+1000))
		return err == nil
	})
	defer taken.Close()

	n := c.add(settings{"listen": listen, "ui": nil})
	n.URL, n.Admin.URL = "http://"+listen, "http://"+listen
	c.await()
	contains(t, n.Log(), "serves no dashboard")
	contains(t, c.as(t, n).fails("dashboard"), taken.Addr().String()+" is in use")

	explicit := c.add(settings{"ui": taken.Addr().String()})
	receive(t, "the node to give up", explicit.Done())
	contains(t, explicit.Log(), "ui: "+taken.Addr().String()+" is in use")
}

func TestDashboardUsesTheGatewaysTLS(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	certFile, keyFile, trust := certificate(t, c.Dir)
	secure := &http.Client{Transport: &http.Transport{TLSClientConfig: trust}}
	n := c.add(settings{"tls_cert_file": certFile, "tls_key_file": keyFile, "ui": "127.0.0.1:0"})
	n.URL = strings.Replace(n.URL, "http:", "https:", 1)
	n.Admin.URL, n.Admin.HTTP = n.URL, secure
	c.await()
	link := c.as(t, n).succeeds("dashboard", "--ca-file", certFile)
	contains(t, link, "https://127.0.0.1:")
	contains(t, watch(t, secure, link).get("traffic").ok(t).body, `"name":"n0"`)
	stop(t, n.Process)
}
