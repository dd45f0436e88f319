package host

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/compute/gpu"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
)

func configure(word string, g config.GPU) func(*config.Node) {
	return func(c *config.Node) {
		c.Functions = []config.Function{{Name: "f", Command: []string{word}, Mode: config.ModeHTTP, Dir: "/srv", Timeout: time.Minute, GPU: g}}
	}
}

func TestAConfiguredFunctionServesAndIsNoOwnersBusiness(t *testing.T) {
	r := newRig(t, configure("own", config.GPU{}))
	r.expectReply("own")
	if s, list := r.status(), r.Running(); len(s.GetInstances()) != 0 || len(list) != 1 || !list[0].Serving || r.fake("own").spec.Dir != "/srv" {
		t.Errorf("the status is %v, and %v are running", s, list)
	}
	expectError(t, r.deploy(request("other")), "rename one of them")
	_, err := r.Act(t.Context(), &hostv1.ActRequest{Id: "f", Action: string(placement.Kill)})
	expectError(t, err, "no instance")
	running := r.fake("own")
	if r.Close(); !running.stopped.Load() {
		t.Error("it outlived the host")
	}
}

func TestAConfiguredFunctionThatCannotStartStopsTheNode(t *testing.T) {
	_, err := New(options(t, configure("broken", config.GPU{})))
	expectError(t, err, "function f: no such program")
}

func TestAnInstanceGetsItsVariablesAndOnlyItsOwnSecrets(t *testing.T) {
	r := newRig(t, nil)
	run := request("one", `"image": "app", "pull_secret": "login", "secrets": ["key"], "env": {"DUNLIN_APP": "mine"}`)
	run.Secrets = map[string][]byte{}
	for _, name := range []string{"key", "login"} {
		run.Secrets[name] = must.Get(catalogue.SealSecret(name, []byte("the "+name), r.Key))
	}
	must.Succeed(t, r.deploy(run))
	s := r.fake("one").spec
	if s.Env["DUNLIN_FUNCTION"] != "f" || s.Env["DUNLIN_APP"] != "mine" || s.Env["DUNLIN_REVISION"] != "3" {
		t.Errorf("its variables are %v", s.Env)
	}
	if len(s.SecretValues) != 1 || string(s.SecretValues["key"]) != "the key" || string(s.PullSecretValue) != "the login" {
		t.Errorf("its secrets are %q and %q", s.SecretValues, s.PullSecretValue)
	}
}

func TestANewRevisionSharesTheCallsOnceReadyAndTheOldFinishesItsCalls(t *testing.T) {
	r, reply := newRig(t, nil), make(chan string)
	old := r.serve("old")
	go func() { reply <- r.call("/hold") }()
	must.Eventually(t, "the call has arrived", old.held.Load)
	must.Succeed(t, r.deploy(request("slow")))
	next := r.fake("slow")
	r.expectReply("old")
	next.ready()
	r.expectReply("slow") // It has fewer.

	r.act("old", placement.Kill)
	r.expectState("old", placement.StateStopping)
	r.expectReply("slow")
	close(old.gate)
	if got := <-reply; got != "old" {
		t.Errorf("the call in flight got %q", got)
	}
	r.expectState("old", "")
	r.expectFree(60)
}

func TestWhatCannotBeRunIsRefused(t *testing.T) {
	r := newRig(t, nil)
	r.serve("one")
	expectError(t, r.deploy(request("one")), "runs f already")
	expectError(t, r.deploy(request("gpu", `"gpu": {"memory": 1048576}`)), "the node has none")
	expectError(t, r.deploy(&hostv1.RunRequest{Id: "x", App: "a", Function: []byte("{}")}), "cannot be run")
	r.serve("two")
	expectError(t, r.deploy(request("three")), "has 20 MiB free")
	r.Leave()
	expectError(t, r.deploy(request("four")), "shutting down")
	r.expectFree(20)
}

func TestASleepingInstanceHoldsNoMemoryAndACallWakesIt(t *testing.T) {
	r := newRig(t, nil)
	first := r.serve("one")
	r.act("one", placement.Sleep)
	r.expectState("one", placement.StateCold)
	if r.expectFree(100); !first.stopped.Load() {
		t.Error("its memory was released before it stopped")
	}
	r.expectReply("one")
	r.expectFree(60)
}

func TestFailuresAreReportedAndRecoveredFrom(t *testing.T) {
	r := newRig(t, nil)
	f := r.serve("one")
	f.report.Failed(&instance.Failure{Cause: errors.New("it crashed"), Stderr: []string{"a secret"}})
	if i := r.expectState("one", placement.StateFailed); i.GetFailure() != "it crashed" || i.GetFailures() != 1 || len(i.GetStderr()) != 1 {
		t.Errorf("it is told as %v", i)
	}
	if events := must.Get(r.Events(t.Context(), nil)).GetEvents(); events[len(events)-1].GetMessage() != "instance one: it crashed" {
		t.Errorf("the events are %v", events)
	}
	f.ready()
	r.expectReply("one")

	must.Succeed(t, r.deploy(request("broken")))
	must.Eventually(t, "it is tried again", func() bool { return r.expectState("broken", placement.StateFailed).GetFailures() > 1 })
	r.expectReply("one")
	r.act("broken", placement.Kill)
	r.expectFree(60)
}

// measure gives the host devices of 10 MiB. The faulty one has failed.
func (r *rig) measure(faulty string, ids ...string) {
	var report gpu.Report
	for _, id := range ids {
		if report.Devices = append(report.Devices, gpu.Device{ID: id, Memory: 10 * mib}); id == faulty {
			report.Devices[len(report.Devices)-1].Fault = "it fell off the bus"
		}
	}
	for range maxGPUFaults {
		r.measureGPUs(report)
	}
}

const variant = `"gpu": {"command": ["cuda"], "memory": 8388608, "host_memory": 10485760}`

func TestAVariantIsPausedAndStoppedWithItsInstance(t *testing.T) {
	r := newRig(t, nil)
	r.measure("", "a")
	onCPU, onGPU := r.serve("one", variant), r.fake("cuda")
	if r.expectFree(50); onCPU.spec.Device != "" || onGPU.spec.Device != "a" {
		t.Errorf("they are on %q and %q", onCPU.spec.Device, onGPU.spec.Device)
	}
	for action, want := range []placement.State{placement.StatePaused, placement.StateReady} {
		r.act("one", []placement.Kind{placement.Pause, placement.Resume}[action])
		if r.expectState("one", want); onCPU.paused.Load() != (action == 0) || onGPU.paused.Load() != (action == 0) {
			t.Errorf("when it is %s, they are frozen: %t and %t", want, onCPU.paused.Load(), onGPU.paused.Load())
		}
	}
	r.act("one", placement.Kill)
	r.expectState("one", "")
	if r.expectFree(100); !onGPU.stopped.Load() || r.GPUs()[0].GetFreeBytes() != 10*mib {
		t.Errorf("the variant remains, on %v", r.GPUs())
	}
}

func TestAVariantLeavesADeviceThatFailsAndWaitsForAnother(t *testing.T) {
	r := newRig(t, nil)
	r.measure("", "a")
	r.serve("one", variant)
	first := r.fake("cuda")
	r.measure("a", "a")
	must.Eventually(t, "it has left the device", first.stopped.Load)
	r.expectReply("one")
	must.Eventually(t, "it waits for one", func() bool {
		return strings.Contains(r.expectState("one", placement.StateReady).GetGpuProblem(), "GPU a is not used")
	})
	r.measure("a", "a", "b")
	if device := r.fake("cuda").spec.Device; device != "b" {
		t.Errorf("it is on %q", device)
	}
}

func TestAConfiguredFunctionWithoutItsGPUSaysWhy(t *testing.T) {
	r := newRig(t, configure("cuda", config.GPU{Memory: mib}))
	if gaps := strings.Join(r.status().GetGaps(), "\n"); !strings.Contains(gaps, "f takes no calls on a GPU: the node has none") || len(r.Running()) != 0 {
		t.Errorf("the gaps are %s", gaps)
	}
}

func TestATaskHasAnInstanceOfItsOwn(t *testing.T) {
	r := newRig(t, configure("own", config.GPU{}))
	run := func(ctx context.Context, word string) (string, error) {
		var output strings.Builder
		f := &Runnable{Function: manifest.Function{Name: "f", Command: []string{word}}}
		o := r.RunTask(ctx, "task", f, 10*mib, map[string]string{"GIVEN": "1"}, instance.Task{
			Cores: 1, Input: strings.NewReader(" input"), Size: 6, Output: &output, Timeout: time.Minute,
			Header: func() http.Header { return http.Header{} },
		})
		return output.String(), o.Err
	}
	must.Succeed(t, r.Reserve("task", 10*mib+1))
	if got, err := run(t.Context(), "its"); got != "its input" || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
	if f := r.driver.started[1]; !f.stopped.Load() || f.spec.Memory != 10*mib || f.spec.Env["GIVEN"] != "1" {
		t.Errorf("it ran as %+v, and has stopped: %t", f.spec, f.stopped.Load())
	}
	_, err := run(t.Context(), "broken")
	expectError(t, err, "no such program")

	ctx, cancel := context.WithCancelCause(t.Context())
	ended := make(chan error)
	go func() { _, err := run(ctx, "slow"); ended <- err }()
	starting := r.fake("slow")
	r.expectReply("own")
	cancel(errors.New("the job was cancelled"))
	if expectError(t, <-ended, "the job was cancelled"); !starting.stopped.Load() || r.TaskCores() != 0 {
		t.Error("a cancelled task remains")
	}
	r.expectFree(90)
	expectError(t, r.CanRun(&Runnable{Function: manifest.Function{URL: "http://127.0.0.1:1"}}), "is a url")
}
