package e2e_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/adminapi"
	"github.com/dunlin-faas/dunlin/internal/dockertest"
	"github.com/dunlin-faas/dunlin/internal/httperr"
)

const (
	introduction = `echo "$DUNLIN_APP/$DUNLIN_FUNCTION/$DUNLIN_REVISION"; `
	callsUpper   = `echo nested | "$0" invoke upper --node "$DUNLIN_GATEWAY_URL" 2>/dev/null`
)

func upper() settings { return script("upper", "tr a-z A-Z") }

func TestFunctionsAreToldWhatTheyAreAndWhereToCall(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	certFile, keyFile, trust := certificate(t, c.Dir)
	own := settings{"name": "own", "mode": "exec", "command": shell(introduction + callsUpper)}
	n := c.add(host(settings{"tls_cert_file": certFile, "tls_key_file": keyFile, "functions": []settings{upper(), own}}))
	secure := &http.Client{Transport: &http.Transport{TLSClientConfig: trust}}
	n.URL = strings.Replace(n.URL, "http:", "https:", 1)
	n.Admin.URL, n.Admin.HTTP = n.URL, secure
	c.await()
	u := c.as(t, n).with("DUNLIN_CA_FILE=" + certFile)
	ask := func(target string) reply { return fetch(secure, n.URL+"/function/"+target) }

	equal(t, "a configured function", ask("own").ok(t).body, "/own/\nNESTED\n")
	u.deploy("shop", server(t, "front"))
	u.deploy("shop", server(t, "front", settings{"env": settings{"DUNLIN_APP": "mine"}}), merged(own, settings{"name": "till"}))
	equal(t, "a deployed function", ask("till").ok(t).body, "shop/till/2\nNESTED\n")
	equal(t, "its own env", ask("front/env?name=DUNLIN_APP").ok(t).body, "mine")
	equal(t, "a server's call", ask("front/via/own").ok(t).body, "/own/\nNESTED\n")
	u.succeeds("job", "run", "till", u.jobInputs("in")[0], "-o", "out")
	equal(t, "a task", u.jobOutput("out/in"), "shop/till/2\nNESTED\n")

	inner := ask("front/env?name=DUNLIN_GATEWAY_URL").ok(t).body
	equal(t, "an async call", fetch(client, inner+"/async-function/upper").status, http.StatusAccepted)
	for _, path := range []string{"/metrics", adminapi.PeersPath} {
		fetch(client, inner+path, method(http.MethodGet), header("Authorization", "Bearer "+c.Token)).fails(t, http.StatusNotFound, httperr.NotFound, "only calls")
	}
}

func TestContainersCallFunctions(t *testing.T) {
	t.Parallel()
	image := dockertest.NewRegistry(t).Push(t, dockertest.Image{})
	c, nodes := hosts(t, 1, settings{"docker": "auto", "functions": []settings{script("word", "echo reached")}})
	n, u := nodes[0], c.as(t, nodes[0])
	box := settings{"name": "box", "image": image, "memory": "32MiB"}
	u.deploy("crate", box)
	equal(t, "its app", call(n, "box/env?name=DUNLIN_APP").ok(t).body, "crate")
	equal(t, "its call", call(n, "box/via/word").ok(t).body, "reached\n")

	// The container outlives both its revision and its node.
	u.deploy("crate", box, upper())
	answers(t, "box", "1", n)
	n.Kill()
	c.start(n)
	awaitSettled(t, n, "crate")
	answers(t, "box", "2", n)
	equal(t, "its call after the node's crash", call(n, "box/via/word").ok(t).body, "reached\n")
}
