package e2e_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

const (
	schedulerPort, discoveryPort, learnerPort = ":18080", ":19000", ":19020"

	p2pPrefix   = "X-P2pfaas-"
	p2pTaskType = p2pPrefix + "Scheduler-Learning-Task-Type"
)

// p2pHost is a node as P2PFaaS clients know it: by its address alone.
type p2pHost struct {
	*node
	ip string
	t  *testing.T
}

type p2pCluster struct {
	*cluster
	subnet subnet
}

func newP2PCluster(t *testing.T) *p2pCluster {
	t.Helper()
	subnet := newSubnet(t)
	return &p2pCluster{newCluster(t), subnet}
}

// host starts a node on the subnet's address of that number.
func (c *p2pCluster) host(number int, own settings) p2pHost {
	c.t.Helper()
	all := settings{"p2pfaas": true, "bind": c.subnet.Host(number), "slots": 4, "queue": 4}
	maps.Copy(all, own)
	n := c.add(all)
	c.await(n)
	return p2pHost{n, c.subnet.Host(number), c.t}
}

func (h p2pHost) get(path string, options ...option) reply {
	return fetch(client, "http://"+h.ip+path, append([]option{method(http.MethodGet)}, options...)...)
}

func (h p2pHost) post(path, text string, options ...option) reply {
	return fetch(client, "http://"+h.ip+path, append([]option{body([]byte(text))}, options...)...)
}

func (h p2pHost) call(options ...option) reply {
	return h.post(schedulerPort+"/function/work", "payload", options...)
}

func (h p2pHost) goCall(options ...option) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- h.call(options...) }()
	return done
}

func (h p2pHost) set(path, text string) {
	h.t.Helper()
	equal(h.t, "reply to "+text, h.post(path, text).ok(h.t).body, "")
}

func (h p2pHost) schedule(name string, parameters ...string) {
	h.t.Helper()
	text, err := json.Marshal(map[string]any{"name": name, "parameters": parameters})
	must.Succeed(h.t, err)
	h.set(schedulerPort+"/configuration/scheduler", string(text))
}

func (h p2pHost) awaitLoad(running, queued int) {
	h.t.Helper()
	must.Eventually(h.t, fmt.Sprintf("%d calls run and %d wait", running, queued), func() bool {
		load := h.get(schedulerPort + "/monitoring/load").header
		return load.Get("X-P2pfaas-Load")+" "+load.Get("X-P2pfog-Queue-Length") == fmt.Sprint(running, queued)
	})
}

func (h p2pHost) stats() (stats map[string]float64) {
	h.t.Helper()
	must.Succeed(h.t, json.Unmarshal([]byte(h.get(learnerPort+"/learner/stats").ok(h.t).body), &stats))
	return stats
}

// teach makes the action the best for an idle node with one task type.
func (h p2pHost) teach(action int) {
	h.t.Helper()
	h.get(learnerPort + "/learner/reset").ok(h.t)
	h.set(learnerPort+"/learner/parameters", `{"actions_n":8,"epsilon_start":0,"window_size":2}`)
	h.post(learnerPort+"/train_batch", fmt.Sprintf(
		`[{"eid":1,"state":"0,0,0","action":%d,"reward":1},{"eid":2,"state":"0,1,0","action":1,"reward":0}]`, action)).ok(h.t)
}

func (r reply) p2p(name string) string { return r.header.Get(p2pPrefix + name) }

func (r reply) coded(t *testing.T, status, code int, says ...string) reply {
	t.Helper()
	var fault struct {
		Code    int
		Message string
	}
	if r.err != nil || r.status != status || json.Unmarshal([]byte(r.body), &fault) != nil || fault.Code != code {
		t.Fatalf("got %v; want status %d and code %d", r, status, code)
	}
	equal(t, "type of an error", r.header.Get("Content-Type"), "application/json")
	contains(t, fault.Message, says...)
	return r
}

func (r reply) times(t *testing.T, name string) (seconds []float64) {
	t.Helper()
	must.Succeed(t, json.Unmarshal([]byte(r.p2p("Timing-"+name+"-Seconds-List")), &seconds))
	return seconds
}

// lesson returns the four learning headers, which must all be there.
func (r reply) lesson(t *testing.T) map[string]any {
	t.Helper()
	const decimals = `-?\d+\.\d{6}`
	lesson := map[string]any{}
	for name, form := range map[string]string{"Eid": `\d+`, "State": decimals + `(,` + decimals + `)+`, "Action": decimals, "Eps": decimals} {
		value := r.p2p("Scheduler-Learning-" + name)
		if lesson[strings.ToLower(name)] = value; !regexp.MustCompile("^" + form + "$").MatchString(value) {
			t.Errorf("learning header %s is %q in %v", name, value, r)
		}
	}
	delete(lesson, "eps")
	return lesson
}

func bypass() option { return header(p2pPrefix+"Scheduler-Bypass", "true") }

// TestP2PFaaSBenchmarkClient sends what the benchmark client sends, in its order.
func TestP2PFaaSBenchmarkClient(t *testing.T) {
	t.Parallel()
	c := newP2PCluster(t)
	hosts := []p2pHost{c.host(1, nil), c.host(2, nil), c.host(3, nil)}
	c.await()
	noKeepAlive := func(r *http.Request) { r.Close = true }
	check := func() {
		for _, h := range hosts {
			for _, path := range []string{
				schedulerPort + "/", schedulerPort + "/configuration", schedulerPort + "/configuration/scheduler",
				learnerPort + "/", learnerPort + "/learner/parameters",
			} {
				equal(t, path, h.get(path).ok(t).body, hosts[0].get(path).body)
			}
			equal(t, "method", h.get(schedulerPort+"/function/work", bypass(), noKeepAlive).echo(t).Method, http.MethodGet)
			equal(t, "live peers", strings.Count(h.get(discoveryPort+"/list").ok(t).body, "alive"), len(hosts)-1)
			h.get(learnerPort + "/learner/reset").ok(t)
		}
	}
	// load returns the replies of one host, each checked as the client reads it.
	load := func(node int) (replies []reply, forwarded int) {
		h, payload := hosts[node], noise(3000)
		for i := range 45 {
			r := h.call(body(payload), noKeepAlive, header(p2pTaskType, fmt.Sprint(i%2)),
				header(p2pPrefix+"Scheduler-Task-Tracing-Id", fmt.Sprintf("n%dt%d", node, i)))
			r.carried(t, payload)
			replies = append(replies, r)
			var execution float64
			must.Succeed(t, json.Unmarshal([]byte(r.p2p("Timing-Execution-Time-Seconds")), &execution))
			total, nodes := r.times(t, "Total"), 1
			if r.node() != h.Name {
				nodes, forwarded = 2, forwarded+1
				equal(t, "addresses", r.p2p("Peers-List-Ip"), fmt.Sprintf(`[%q,%q]`, h.ip, hosts[r.node()[1]-'0'].ip))
				equal(t, "names", r.p2p("Peers-List-Id"), fmt.Sprintf(`[%q,%q]`, h.Name, r.node()))
				equal(t, "hops", r.p2p("Hops"), "1")
				equal(t, "probing times", len(r.times(t, "Probing")), 2)
			}
			equal(t, "is external", r.p2p("Externally-Executed") == "True", nodes == 2)
			if len(total) != nodes || len(r.times(t, "Scheduling")) != nodes || execution <= 0 || execution > total[nodes-1] || total[nodes-1] > total[0] {
				t.Fatalf("the times of a call through %d nodes do not add up: %v", nodes, r.header)
			}
		}
		return replies, forwarded
	}

	check()
	load(0)
	for _, h := range hosts {
		h.schedule("LearningScheduler", "2")
		h.set(learnerPort+"/learner/parameters", `{"actions_n":5,"window_size":10}`)
	}
	check()
	for node, h := range hosts {
		h.get(learnerPort + "/learner/reset").ok(t)
		replies, forwarded := load(node)
		equal(t, "some calls were forwarded", forwarded > 0, true)
		equal(t, "first epsilons", replies[0].p2p("Scheduler-Learning-Eps")+" "+replies[1].p2p("Scheduler-Learning-Eps"), "0.900000 0.891000")
		equal(t, "state", replies[1].lesson(t)["state"], "1.000000,0.000000,0.000000,0.000000,0.000000")
		equal(t, "trained without rewards", h.stats()["trained_items"], 0)
		// Calls end out of order, and one is lost to a network error.
		replies[3], replies[12] = replies[12], replies[3]
		var batch []map[string]any
		for _, r := range append(replies[:7:7], replies[8:]...) {
			lesson := r.lesson(t)
			lesson["reward"] = 1
			if batch = append(batch, lesson); len(batch) == 10 {
				text, err := json.Marshal(batch)
				must.Succeed(t, err)
				equal(t, "reply to a batch", h.post(learnerPort+"/train_batch", string(text)).ok(t).body, "ok")
				batch = nil
			}
		}
		stats := h.stats()
		equal(t, "inferences, trained and episodes", fmt.Sprint(stats["inferences"], stats["trained_items"], stats["episodes"]), "45 40 4")
		awaitMetric(t, h.node, "calls_total", 22, `type="type-1"`)
	}

	h := hosts[0]
	undecided := h.post(schedulerPort+"/function/absent", "").coded(t, 500, 1, "absent").lesson(t)
	equal(t, "action of a call that was never decided", undecided["action"], "-1.000000")
	h.schedule("LearningScheduler", "1")
	equal(t, "state with fewer types", h.call(header(p2pTaskType, "1")).lesson(t)["state"], "0.000000,0.000000,0.000000")
	h.teach(0)
	equal(t, "taught action", h.call().coded(t, 503, 401).lesson(t)["action"], "0.000000")
}

func TestP2PFaaSSchedulers(t *testing.T) {
	t.Parallel()
	c := newP2PCluster(t)
	a, b, master := c.host(1, nil), c.host(2, nil), c.host(3, nil)
	c.await()
	forward := header(p2pPrefix+"Scheduler-Forward", "1")

	// Override headers.
	reject := header(p2pPrefix+"Scheduler-Reject", "x")
	rejected := a.call(reject).coded(t, 503, 401)
	equal(t, "headers of a rejection", rejected.p2p("Scheduler")+rejected.p2p("Version")+rejected.p2p("Timing-Total-Seconds-List"), "RejectScheduler0.3.0b")
	equal(t, "forward before reject", a.call(reject, forward).ok(t).p2p("Scheduler"), "ForwardScheduler(1)")
	equal(t, "bypass before forward", a.call(forward, header(p2pPrefix+"Scheduler-Bypass", "false")).ok(t).node(), a.Name)
	equal(t, "PUT", a.call(method(http.MethodPut)).status, 405)
	equal(t, "sub-path", a.get(schedulerPort+"/function/work/x").status, 404)
	equal(t, "metrics", a.get(schedulerPort+"/metrics").status, 404)

	// A function's own reply comes back whole, but it cannot speak for the node.
	for _, way := range []option{bypass(), forward} {
		r := a.call(way, servedBy(func(w http.ResponseWriter, _ *http.Request) {
			maps.Copy(w.Header(), http.Header{
				"Content-Type": {"text/x-tea"}, "Set-Cookie": {"a=1", "b=2"}, "X-Dunlin-Error": {"rejected"},
				p2pPrefix + "Version": {"9"}, p2pPrefix + "Scheduler-Learning-Eid": {"9"},
			})
			http.Error(w, "teapot", http.StatusTeapot)
		}))
		equal(t, "reply", fmt.Sprint(r.status, " ", r.body, r.header["Set-Cookie"]), "418 teapot\n[a=1 b=2]")
		equal(t, "own headers", fmt.Sprint(r.header[p2pPrefix+"Version"], r.header[p2pPrefix+"Scheduler-Learning-Eid"]), "[0.3.0b] []")
		equal(t, "query", a.get(schedulerPort+"/function/work?a=%2F", way).echo(t).Target, "/?a=%2F")
	}
	broken := a.call(forward, servedBy(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })).coded(t, 500, 1, "work")
	equal(t, "hops and execution time of a peer's error", broken.p2p("Hops")+broken.p2p("Timing-Execution-Time-Seconds"), "1")

	a.schedule("PowerOfNSchedulerTau", "2", "0", "t", "1", "0.05s", "extra")
	held := a.call().ok(t)
	equal(t, "full name", held.p2p("Scheduler"), "PowerOfNSchedulerTau(2, 0, true, 1, 50ms)")
	if probing, scheduling := held.times(t, "Probing")[0], held.times(t, "Scheduling")[0]; probing <= 0 || probing > scheduling || scheduling < 0.05 {
		t.Errorf("probing took %g s and scheduling %g s", probing, scheduling)
	}

	// The rest changes while a call runs.
	a.awaitLoad(0, 0)
	g := newGate(t)
	a.schedule("PowerOfNScheduler", "2", "1", "true", "1")
	open := []<-chan reply{a.goCall(g.option)}
	equal(t, "below the threshold", receive(t, "the first call", g.arrived), a.Name)
	must.Eventually(t, "a call at the threshold leaves", func() bool { return a.call().ok(t).node() != a.Name })

	a.schedule("NoScheduler", "false")
	a.set(schedulerPort+"/configuration", `{"parallel_running_functions_max":1,"queue_length_max":1}`)
	open = append(open, a.goCall(g.option))
	a.awaitLoad(1, 1)
	a.call().coded(t, 500, 400)
	a.set(schedulerPort+"/configuration", `{"parallel_running_functions_max":2}`)
	a.awaitLoad(2, 0)
	a.call(bypass()).coded(t, 500, 400)
	for _, full := range []string{`{"queue_enabled":false}`, `{"queue_enabled":true,"queue_length_max":0}`} {
		a.set(schedulerPort+"/configuration", full)
		a.call().coded(t, 500, 400)
	}
	a.set(schedulerPort+"/configuration", `{"queue_length_max":9}`)
	a.schedule("NoScheduler", "true")
	a.call().coded(t, 500, 400)
	for range 6 {
		equal(t, "the peer with room", b.call(forward).ok(t).node(), master.Name)
	}
	g.open()
	for _, done := range open {
		receive(t, "a held call", done).ok(t)
	}

	master.schedule("RoundRobinWithMasterScheduler", "true", master.ip, "true")
	master.call().coded(t, 500, 400)
	b.schedule("RoundRobinWithMasterScheduler", "false", master.ip, "true")
	dealt := map[string]int{}
	for range 8 {
		dealt[b.call().ok(t).node()]++
	}
	if dealt[a.Name] == 0 || dealt[b.Name] == 0 || dealt[master.Name] > 0 {
		t.Errorf("the calls were dealt as %v", dealt)
	}

	// Task types grow and policies change under load, with a plug-in as the shadow.
	address := freeAddress(t)
	c.learner(address)
	must.Succeed(t, b.Admin.Do(t.Context(), http.MethodPatch, "/system/policy", map[string]string{"shadow": address}, nil))
	flow := startCalls(t, 3, []*node{b.node}, func(*node) reply { return b.call(header(p2pTaskType, "3")) })
	for types := range 5 {
		for _, spec := range [][]string{{"LearningScheduler", fmt.Sprint(types + 1)}, {"learn"}, {"ForwardScheduler", "1"}} {
			b.schedule(spec[0], spec[1:]...)
			flow.pass(5)
		}
	}
	scored := func() int {
		return metric(t, b.node, "shadow_calls_total") - metric(t, b.node, "shadow_calls_total", `result="unanswered"`)
	}
	before := scored()
	must.Eventually(t, "the plug-in answers about the new types", func() bool { return scored() > before+5 })
	flow.stop()
	equal(t, "a declared type on the main port", explain(t, b.node, call(b.node, "work", header("X-Dunlin-Task-Type", "4")).ok(t)).Type, "type-4")
}

func TestP2PFaaSDeadPeer(t *testing.T) {
	t.Parallel()
	c := newP2PCluster(t)
	a, dead := c.host(1, nil), c.host(2, nil)
	c.await()
	a.schedule("LearningScheduler", "1")
	a.teach(3)
	g := newGate(t)
	lost := a.goCall(g.option)
	equal(t, "action 3", receive(t, "the call", g.arrived), dead.Name)
	dead.Kill()
	equal(t, "action of the lost call", receive(t, "the lost call", lost).coded(t, 500, 403).lesson(t)["action"], "3.000000")

	// Gossip has not given it up yet, and it attracts no call.
	for _, spec := range [][]string{{"LearningScheduler", "1"}, {"PowerOfNScheduler", "2", "0", "true", "1"}, {"ForwardScheduler", "3"}} {
		a.schedule(spec[0], spec[1:]...)
		for range 5 {
			equal(t, spec[0], a.call().ok(t).node(), a.Name)
		}
	}
}

func TestP2PFaaSActionsOutlastMembershipAndRestarts(t *testing.T) {
	t.Parallel()
	c := newP2PCluster(t)
	a := c.host(1, nil)
	high, middle := c.host(9, nil), c.host(5, nil)
	c.await()
	a.schedule("LearningScheduler", "1")
	a.set(schedulerPort+"/configuration", `{"parallel_running_functions_max":7}`)
	a.teach(4)
	equal(t, "action 4", a.call().ok(t).node(), high.Name)

	// A newcomer that sorts first is brought in as the set-up scripts do it.
	low := c.host(2, settings{"join": nil})
	low.get(discoveryPort + "/reset").ok(t)
	low.set(discoveryPort+"/configuration", fmt.Sprintf(`{"machine_id":"newcomer","init_servers":[%q]}`, a.Gossip))
	c.await()
	stop(t, middle.Process)
	must.Eventually(t, "a peer has left", func() bool { return strings.Count(a.get(discoveryPort+"/list").body, "alive") == 2 })
	equal(t, "action 4 after the changes", a.call().ok(t).node(), high.Name)

	a.Settings["p2pfaas_own_rewards"] = true
	stop(t, a.Process)
	must.Succeed(t, a.Start())
	c.await(a.node, high.node, low.node)
	equal(t, "action 4 after a restart", a.call().ok(t).node(), high.Name)
	must.Eventually(t, "the node's own reward has trained", func() bool { return a.stats()["trained_items"] == 1 })
	contains(t, a.get(schedulerPort+"/configuration").body, `"parallel_running_functions_max":7`)
	contains(t, a.get(discoveryPort+"/list").body, fmt.Sprintf(`[{"_id":2,"ip":%q`, high.ip), fmt.Sprintf(`{"_id":3,"ip":%q`, low.ip))
	a.teach(3)
	equal(t, "the action of a peer that is gone", a.call().ok(t).node(), a.Name)
	a.teach(5)
	must.Eventually(t, "the newcomer has the next action", func() bool { return a.call().ok(t).p2p("Peers-List-Id") == `["n0","newcomer"]` })

	// An edit of the configuration is newer than what was posted.
	a.Settings["slots"] = 3
	stop(t, a.Process)
	c.start(a.node)
	equal(t, "slots", a.get(schedulerPort+"/monitoring/load").p2p("Maxload"), "3")
	equal(t, "scheduler", a.get(schedulerPort+"/configuration/scheduler").body, `{"name":"LearningScheduler","parameters":["1"]}`)

	_, err := net.Dial("tcp", middle.ip+schedulerPort)
	equal(t, "a stopped node's port is closed", err != nil, true)
}

func TestP2PFaaSManagesApps(t *testing.T) {
	t.Parallel()
	c := newP2PCluster(t)
	a, _ := c.host(1, host()), c.host(2, host())
	c.await()
	token := header("Authorization", "Bearer "+c.Token)
	const functions = schedulerPort + "/system/functions"

	// No node has Docker, so an image is recorded but never runs.
	const wrapped = `{"openfaas_service":{"service":"pigo","image":"example.invalid/pigo:%d"}}`
	a.post(functions, `{"service":"pigo","image":"pigo"}`, token).coded(t, 400, 4, "openfaas_service")
	a.post(functions, fmt.Sprintf(wrapped, 1), token, method(http.MethodPut)).coded(t, 500, 200, "pigo")
	a.post(functions, fmt.Sprintf(wrapped, 1), token).ok(t)
	a.post(functions, fmt.Sprintf(wrapped, 2), token, method(http.MethodPut)).ok(t)
	contains(t, a.get(functions, token).ok(t).body, `"name":"pigo"`, "pigo:2")
	a.post(functions, `{"functionName":"pigo"}`, token, method(http.MethodDelete)).ok(t)
	a.get(schedulerPort+"/system/function/pigo", token).coded(t, 500, 300, "pigo")

	c.as(t, a.node).deploy("tools", script("failing", "echo why >&2; exit 3", settings{"replicas": settings{"min": 1, "max": 1}}))
	a.post(schedulerPort+"/function/failing", "").coded(t, 500, 1, "3")
	const delay, scale = schedulerPort + "/monitoring/scale-delay/failing", schedulerPort + "/system/scale-function/failing"
	contains(t, a.get(delay, token).ok(t).body, `"approximate_delay":`, `"error_margin":100`)
	equal(t, "replicas after a scale-delay", awaitSettled(t, a.node, "tools").Functions[0].Max, 1)
	a.post(scale, `{"replicas":"two"}`, token).coded(t, 400, 4)
	a.post(scale, `{"replicas":2}`, token).ok(t)
	must.Eventually(t, "two replicas are ready", func() bool {
		return strings.Contains(a.get(schedulerPort+"/system/function/failing", token).body, `"availableReplicas":2`)
	})
	a.get(delay, token).coded(t, 500, 300, "each of the 2 nodes")
}
