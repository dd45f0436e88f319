package e2e_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// faasCLI sends the requests of faas-cli, each to the next node in turn.
type faasCLI struct {
	t     *testing.T
	nodes []*node
	sent  int
}

func (c *faasCLI) next() *node {
	c.sent++
	return c.nodes[c.sent%len(c.nodes)]
}

func faasLogin(n *node) option {
	return func(r *http.Request) { r.SetBasicAuth("admin", n.Admin.Token) }
}

// send takes a request such as "PUT /system/functions", and returns the reply's body.
func (c *faasCLI) send(want int, request, payload string) string {
	c.t.Helper()
	verb, path, _ := strings.Cut(request, " ")
	n := c.next()
	r := fetch(client, n.URL+path, method(verb), body([]byte(payload)), faasLogin(n))
	if r.status != want {
		c.t.Fatalf("%s %s at %s: want status %d: %v", request, payload, n.Name, want, r)
	}
	return r.body
}

// change is send for a write, and waits until every node has it.
func (c *faasCLI) change(want int, request, payload, path string, shows func(reply) bool) {
	c.t.Helper()
	c.send(want, request, payload)
	for _, n := range c.nodes {
		must.Eventually(c.t, n.Name+" has heard of "+request, func() bool { return shows(get(n, path, faasLogin(n))) })
	}
}

func faasShows(text string) func(reply) bool {
	return func(r reply) bool { return r.good() && strings.Contains(r.body, text) }
}

func faasGone(r reply) bool { return r.status == http.StatusNotFound }

func (c *faasCLI) describe(name string) (status openfaas.Status) {
	c.t.Helper()
	must.Succeed(c.t, json.Unmarshal([]byte(c.send(200, "GET /system/function/"+name+"?usage=1", "")), &status))
	return status
}

func (c *faasCLI) list(query string) string {
	c.t.Helper()
	var all []openfaas.Status
	must.Succeed(c.t, json.Unmarshal([]byte(c.send(200, "GET /system/functions"+query, "")), &all))
	var names []string
	for _, f := range all {
		names = append(names, f.Name)
	}
	return strings.Join(names, " ")
}

func (c *faasCLI) awaitReplicas(name string, want int) {
	c.t.Helper()
	must.Eventually(c.t, fmt.Sprintf("%s has %d replicas", name, want), func() bool {
		status := c.describe(name)
		return status.Replicas == want && status.AvailableReplicas == want
	})
}

func TestFaasCLIWithImages(t *testing.T) {
	t.Parallel()
	image := dockertest.NewRegistry(t).Push(t, dockertest.Image{})
	zone := func(name string) settings { return host(settings{"docker": "auto", "labels": settings{"zone": name}}) }
	c, nodes := form(t, zone("core"), zone("edge"), zone("edge"))
	cli := &faasCLI{t: t, nodes: nodes}
	invoke := func(target string) string { return call(cli.next(), target).ok(t).body }
	const box, functions = "/system/function/box", " /system/functions"

	cli.change(202, "POST /system/secrets", `{"name":"key","value":"one","rawValue":"b25l"}`, "/system/secrets", faasShows(`"key"`))
	deployment := `{"service":"box","image":"` + image + `","envProcess":"cat","secrets":["key"],"constraints":["zone=edge"],
		"labels":{"com.openfaas.scale.max":"2","com.openfaas.scale.target":"1"},"annotations":{},"limits":{"memory":"32Mi"}}`
	cli.send(404, "PUT"+functions, deployment)
	cli.change(202, "POST"+functions, deployment, box, reply.good)
	cli.send(409, "POST"+functions, deployment)
	cli.awaitReplicas("box", 1)
	equal(t, "fprocess", invoke("box.openfaas-fn/env?name=fprocess"), "cat")
	secret := "box.openfaas-fn/file?path=/var/openfaas/secrets/key"
	equal(t, "secret", invoke(secret), "one")
	equal(t, "start time without the suffix", call(nodes[0], "box").ok(t).header.Get("X-Start-Time") != "", true)
	must.Eventually(t, "the calls at all nodes are counted", func() bool { return cli.describe("box").InvocationCount == 3 })
	equal(t, "limits", *cli.describe("box").Limits, openfaas.Resources{Memory: "32Mi"})
	cli.send(409, "DELETE /system/secrets", `{"name":"key"}`)

	must.Eventually(t, "the rate of calls adds a replica", func() bool {
		if r := call(cli.next(), "box").ok(t); r.node() == nodes[0].Name {
			t.Fatal("it runs outside its zone")
		}
		return cli.describe("box").AvailableReplicas == 2
	})
	cli.send(202, "POST /system/scale-function/box", `{"serviceName":"box","replicas":0}`)
	cli.awaitReplicas("box", 0)
	cli.change(202, "PUT /system/secrets", `{"name":"key","rawValue":"dHdv"}`, "/system/secrets", reply.good)
	cli.change(202, "PUT"+functions, strings.Replace(deployment, "cat", "env", 1), box, faasShows(`"envProcess":"env"`))
	must.Eventually(t, "the update serves", func() bool { return invoke("box/env?name=fprocess") == "env" && invoke(secret) == "two" })
	awaitSettled(t, nodes[0], "box")
	cli.send(202, "PUT"+functions, strings.Replace(deployment, `"envProcess"`, `"envVars":{"FAIL":"bad build"},"envProcess"`, 1))
	awaitApp(t, nodes[0], "box", "has taken a broken update back", func(a adminapi.App) bool { return a.TakenBack != nil && a.Settled })
	equal(t, "fprocess after that", cli.describe("box").EnvProcess+" "+invoke("box/env?name=fprocess"), "env env")

	cli.change(202, "DELETE"+functions, `{"functionName":"box"}`, box, faasGone)
	cli.send(404, "DELETE"+functions, `{"functionName":"box"}`)

	u := c.as(t, nodes[0]).with("IMAGE=" + image)
	equal(t, "exit status", u.run("of dev", "secret", "set", "key__dev").status, 0)
	r := u.run("", "deploy", folder(t, "stack.yml", "provider: {name: openfaas}\nfunctions:\n  box: {image: '${IMAGE}', lang: go, namespace: dev, fprocess: ls, secrets: [key]}\n"))
	contains(t, r.stdout+r.stderr, "box__dev is running", "stack.yml:3: functions.box.lang")
	equal(t, "fprocess in a namespace", invoke("box.dev/env?name=fprocess"), "ls")
	equal(t, "secret in a namespace", invoke("box.dev/file?path=/var/openfaas/secrets/key"), "of dev")
	cli.send(202, "DELETE /system/secrets", `{"name":"key"}`)
	cli.change(202, "DELETE"+functions, `{"functionName":"box","namespace":"dev"}`, box+".dev", faasGone)
	must.Eventually(t, "the containers are gone", func() bool { return len(dockertest.Containers(t, image)) == 0 })
}

func TestFaasCLI(t *testing.T) {
	t.Parallel()
	own := settings{"functions": []settings{script("env", "echo called >&2; env")}}
	c, nodes := form(t, host(callsBack), host(own, callsBack), host(own, callsBack))
	u := c.as(t, nodes[0])
	u.deploy("pair", script("left", "echo one >&2; echo two >&2; cat", settings{"replicas": settings{"max": 3}}), script("right", "cat"))
	for name, test := range map[string]func(*faasCLI, user){
		"login and version": faasTestLogin, "invoke": faasTestInvoke, "apps": faasTestApps,
		"logs": faasTestLogs, "namespaces": faasTestNamespaces, "bad requests": faasTestBadRequests,
	} {
		t.Run(name, func(t *testing.T) { test(&faasCLI{t: t, nodes: nodes}, c.as(t, nodes[0])) })
	}
}

func faasTestLogin(cli *faasCLI, _ user) {
	t, n := cli.t, cli.next()
	for _, route := range []string{"info", "functions", "function/env", "scale-function/env", "logs", "secrets", "namespaces", "namespace/"} {
		r := get(n, "/system/"+route, func(r *http.Request) { r.SetBasicAuth("admin", "wrong") })
		r.fails(t, http.StatusUnauthorized, httperr.Unauthorized)
		contains(t, r.header.Get("WWW-Authenticate"), "Bearer")
	}
	get(n, "/healthz").ok(t)
	type version struct{ Release, SHA string }
	var info struct {
		Provider struct {
			Provider string
			Version  version
		}
		Version version
	}
	must.Succeed(t, json.Unmarshal([]byte(cli.send(200, "GET /system/info", "")), &info))
	equal(t, "provider", info.Provider.Provider, "dunlin")
	equal(t, "version", info.Version, version{testVersion, "unknown"})
	equal(t, "the provider's version", info.Provider.Version, info.Version)
}

func faasTestInvoke(cli *faasCLI, _ user) {
	t := cli.t
	for _, n := range cli.nodes {
		r := call(n, "env.openfaas-fn/a.b?c=d", method(http.MethodPatch), body([]byte("four")), header("X-Own", "mine")).ok(t)
		equal(t, "X-Served-By", r.header.Get("X-Served-By"), "dunlin/"+testVersion)
		contains(t, r.body, "Http_Method=PATCH\n", "Http_Path=/a.b\n", "Http_Query=c=d\n", "Http_X_Own=mine\n",
			"Http_ContentLength=4\n", "Http_Content_Length=4\n", "Http_Host="+strings.TrimPrefix(n.URL, "http://")+"\n",
			"Http_X_Call_Id="+r.header.Get("X-Call-Id")+"\n", "Http_X_Start_Time="+r.header.Get("X-Start-Time")+"\n")
	}
	contains(t, call(cli.next(), "env", stream(strings.NewReader("a"), -1)).ok(t).body, "Http_Content_Length=1\n", "Http_X_Start_Time=")
	call(cli.next(), ".openfaas-fn").fails(t, http.StatusNotFound, httperr.UnknownFunction)
	call(cli.next(), "env.elsewhere").fails(t, http.StatusNotFound, httperr.UnknownFunction)

	results := make(chan string, 1)
	callback := header("X-Callback-Url", faasServer(t, func(_ http.ResponseWriter, r *http.Request) {
		text, _ := io.ReadAll(r.Body) // What is missing shows below.
		results <- r.Header.Get("X-Function-Status") + " " + string(text)
	}))
	r := fetch(client, cli.next().URL+"/async-function/env.openfaas-fn/later", callback)
	if r.status != http.StatusAccepted {
		t.Fatal(r)
	}
	contains(t, receive(t, "the callback", results), "200 ", "Http_Path=/later\n", "Http_X_Start_Time="+r.header.Get("X-Start-Time")+"\n")
}

// faasTestApps is about functions that faas-cli did not deploy.
func faasTestApps(cli *faasCLI, u user) {
	t := cli.t
	for range cli.nodes {
		equal(t, "functions", cli.list(""), "env left right")
	}
	cli.awaitReplicas("env", 2)
	cli.send(202, "POST /system/scale-function/right", `{"serviceName":"right","replicas":2}`)
	cli.awaitReplicas("right", 2)
	call(cli.next(), "right").ok(t)
	cli.send(202, "POST /system/scale-function/right", `{"serviceName":"right","replicas":0}`)
	cli.awaitReplicas("right", 0)
	equal(t, "reply from zero", call(cli.next(), "right.openfaas-fn", body([]byte("up"))).ok(t).body, "up")

	contains(t, cli.send(409, "DELETE /system/functions", `{"functionName":"left"}`), "app pair")
	contains(t, cli.send(409, "PUT /system/functions", `{"service":"left","image":"a"}`), "app pair")
	contains(t, cli.send(409, "POST /system/functions", `{"service":"pair","image":"a"}`), "app named pair")
	contains(t, cli.send(409, "DELETE /system/functions", `{"functionName":"env"}`), "configuration")
	stack := func(second string) string {
		return filepath.Join(folder(t, "s.yml", "functions:\n  first: {image: a}\n  "+second), "s.yml")
	}
	contains(t, u.fails("deploy", stack("pair: {image: a}")), "would replace the app")
	contains(t, u.fails("deploy", stack("second: {image: a, secrets: [none]}")), "needs the secret none")
	equal(t, "functions after the refusals", cli.list(""), "env left right")
}

func faasTestLogs(cli *faasCLI, _ user) {
	t := cli.t
	ranOn := call(cli.next(), "left").ok(t).node()
	logs := func(query string) string { return cli.send(200, "GET /system/logs?name=left&follow=false&"+query, "") }
	must.Eventually(t, "both lines are in the log", func() bool { return strings.Contains(logs("tail=-1"), "two") })
	equal(t, "lines with a tail", len(lines(logs("tail=1"))), 1)
	contains(t, logs("tail=1&instance="+ranOn), `"name":"left","namespace":"openfaas-fn","instance":"`+ranOn, `"text":"two"`)
	equal(t, "another instance's", logs("instance=other"), "")
	equal(t, "later lines", logs("since=2999-01-01T00:00:00Z"), "")

	n := cli.next()
	response, err := open(client, n.URL+"/system/logs?name=left&follow=true&tail=1", method(http.MethodGet), faasLogin(n), under(patience(t)))
	must.Succeed(t, err)
	defer response.Body.Close()
	call(n, "left").ok(t)
	followed := bufio.NewReader(response.Body)
	for _, want := range []string{"two", "one", "two"} {
		line, err := followed.ReadString('\n')
		must.Succeed(t, err)
		contains(t, line, `"text":"`+want)
	}
}

func faasTestNamespaces(cli *faasCLI, _ user) {
	t, dev := cli.t, "/system/namespace/dev"
	equal(t, "namespaces", cli.send(200, "GET /system/namespaces", ""), `["openfaas-fn"]`+"\n")
	deployment := `{"service":"left","namespace":"dev","image":"a","requests":{"cpu":"1"}}`
	contains(t, cli.send(400, "POST /system/functions", deployment), "no namespace")
	cli.change(200, "POST /system/namespace/", `{"name":"dev","labels":{"a":"1"}}`, dev, faasShows(`"a":"1"`))
	cli.send(409, "POST /system/namespace/", `{"name":"dev"}`)
	cli.change(200, "PUT "+dev, `{"name":"dev","annotations":{"b":"2"}}`, dev, faasShows(`{"name":"dev","annotations":{"b":"2"}}`))

	const secrets, devSecrets, db, devDB = "/system/secrets", "/system/secrets?namespace=dev", `{"name":"db"}`, `{"name":"db","namespace":"dev"}`
	cli.change(202, "POST "+secrets, db, secrets, faasShows(`"db"`))
	cli.send(404, "PUT "+secrets, devDB)
	contains(t, cli.send(409, "POST /system/functions", `{"service":"a","namespace":"dev","image":"a","secrets":["db"]}`), "needs the secret db__dev")
	cli.change(202, "POST "+secrets, devDB, devSecrets, faasShows("["+devDB+"]"))
	equal(t, "secrets of the default", cli.send(200, "GET "+secrets, ""), `[{"name":"db","namespace":"openfaas-fn"}]`+"\n")
	contains(t, cli.send(409, "DELETE "+dev, `{"name":"dev"}`), "still has secrets")
	cli.change(202, "DELETE "+secrets, devDB, devSecrets, faasShows("[]"))
	cli.send(202, "DELETE "+secrets, db)

	contains(t, cli.send(202, "POST /system/functions", deployment), "requests.cpu")
	for _, n := range cli.nodes {
		at := &faasCLI{t: t, nodes: []*node{n}}
		must.Eventually(t, n.Name+" lists the function", func() bool { return at.list("?namespace=dev") == "left" })
	}
	equal(t, "functions of the default", cli.list("?namespace=openfaas-fn"), "env left right")
	cli.send(404, "GET /system/function/left__dev", "")
	cli.send(409, "DELETE "+dev, `{"name":"dev"}`)
	cli.change(202, "DELETE /system/functions", `{"functionName":"left","namespace":"dev"}`, "/system/function/left?namespace=dev", faasGone)
	cli.change(200, "DELETE "+dev, `{"name":"dev"}`, dev, faasGone)
}

func faasTestBadRequests(cli *faasCLI, _ user) {
	for _, c := range []struct {
		status                 int
		request, payload, says string
	}{
		{400, "POST /system/functions", `{"service":`, "JSON"},
		{400, "POST /system/functions", `{"service":"a","image":"a","limits":{"cpu":"lots"}}`, "limits.cpu"},
		{413, "POST /system/functions", strings.Repeat(" ", 1<<20+1), "bytes"},
		{400, "DELETE /system/functions", `{}`, "functionName"},
		{405, "PATCH /system/functions", ``, "PUT"},
		{400, "POST /system/scale-function/left", `{}`, "replicas"},
		{400, "POST /system/scale-function/left", `{"replicas":-1}`, "replicas"},
		{404, "POST /system/scale-function/none", `{"replicas":1}`, "none"},
		{404, "GET /system/logs?name=none", ``, "none"},
		{400, "GET /system/logs?name=left&since=yesterday", ``, "since"},
		{400, "POST /system/secrets", `{"name":"../a"}`, "name"},
		{404, "PUT /system/secrets", `{"name":"none"}`, "none"},
		{404, "DELETE /system/secrets", `{"name":"none"}`, "none"},
		{400, "POST /system/namespace/", `{"name":"a.b"}`, "name"},
		{409, "DELETE /system/namespace/openfaas-fn", ``, "default"},
	} {
		contains(cli.t, cli.send(c.status, c.request, c.payload), c.says)
	}
}
