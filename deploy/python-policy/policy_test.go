// Package policy_test runs the Python plug-in and tests it over gRPC.
package policy_test

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/scheduler"
)

const python = "/usr/bin/python3"

// ample is never reached in a test that passes, however loaded the machine.
const ample = time.Minute

func TestPythonPolicy(t *testing.T) {
	if out, err := exec.Command(python, "-c", "import grpc, grpc_tools.protoc").CombinedOutput(); err != nil {
		stop := t.Skipf
		if os.Getenv("DUNLIN_TEST_REQUIRE_ALL") == "1" {
			stop = t.Fatalf
		}
		stop("%s needs python3-grpcio and python3-grpc-tools: %v\n%s", python, err, out)
	}
	cmd := exec.CommandContext(t.Context(), python, "-B", "policy.py", "--listen", "127.0.0.1:0")
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	must.Succeed(t, err)
	must.Succeed(t, cmd.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	must.Succeed(t, err)
	address := strings.TrimSpace(line[strings.LastIndex(line, " "):])

	t.Run("conforms", func(t *testing.T) {
		findings, err := pluginclient.Check(t.Context(), pluginclient.CheckConfig{Address: address, Timeout: ample})
		must.Succeed(t, err)
		for _, f := range findings {
			if !f.Passed {
				t.Errorf("%s: %s", f.Name, f.Detail)
			}
		}
	})
	t.Run("learns from rewards", func(t *testing.T) { testLearning(t, address) })
	t.Run("returns after SIGSTOP", func(t *testing.T) { testStop(t, address, cmd.Process) })

	must.Succeed(t, cmd.Process.Signal(syscall.SIGTERM))
	must.Succeed(t, cmd.Wait())
}

func connect(t *testing.T, config pluginclient.Config) *pluginclient.Client {
	t.Helper()
	client, err := pluginclient.Dial(config)
	must.Succeed(t, err)
	t.Cleanup(func() { client.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), ample)
	defer cancel()
	must.Succeed(t, client.WaitConnected(ctx))
	return client
}

var observation = &scheduler.Observation{
	State: []int{0, 1, 0}, Weight: 1, TriesLeft: 1, Peers: 1,
	Local:      scheduler.Place{ID: "self", Usable: true, Load: &scheduler.Load{Slots: 2, Running: 1}},
	Candidates: []scheduler.Place{{ID: "peer", Usable: true, Load: &scheduler.Load{Slots: 2, Running: 1}}},
}

// play rewards one action only, and counts how many of 100 calls take it.
func play(t *testing.T, client *pluginclient.Client, good scheduler.Action, teach bool) (taken int) {
	t.Helper()
	for id := uint64(1); id <= 100; id++ {
		choice, err := client.Prepare(id, observation).Wait()
		must.Succeed(t, err)
		d := scheduler.Decision{ID: id, Action: choice.Action, Obeyed: true, External: true, Result: scheduler.Started}
		if choice.Action == scheduler.Forward {
			d.Peer = "peer"
		}
		outcome := scheduler.Outcome{Decisions: []scheduler.Decision{d}}
		if choice.Action == good {
			taken, outcome.OnTime, outcome.Reward = taken+1, true, 1
		}
		if teach {
			client.Report(&outcome)
		}
	}
	return taken
}

func testLearning(t *testing.T, address string) {
	for _, good := range []scheduler.Action{scheduler.Local, scheduler.Forward} {
		teacher := connect(t, pluginclient.Config{Address: address, NodeID: good.String(), Lossless: true})
		pupil := connect(t, pluginclient.Config{Address: address, NodeID: good.String() + "-copy", Lossless: true})
		play(t, teacher, good, true)
		state, err := teacher.Export(t.Context())
		must.Succeed(t, err)
		must.Succeed(t, pupil.Import(t.Context(), state))
		for _, bad := range []string{"", "[]", `{"version":2}`, `{"version":1,"buckets":{"a":[NaN,1]}}`} {
			if err := pupil.Import(t.Context(), []byte(bad)); err == nil || !strings.Contains(err.Error(), "InvalidArgument") {
				t.Errorf("importing %q: %v", bad, err)
			}
		}
		if taken := play(t, pupil, good, false); taken < 90 {
			t.Errorf("only %v pays, but it got %d of 100 calls", good, taken)
		}
	}
}

func testStop(t *testing.T, address string, process *os.Process) {
	client := connect(t, pluginclient.Config{Address: address, NodeID: "stopped", Timeout: 50 * time.Millisecond})
	var id uint64
	until := func(holds func(error) bool) {
		t.Helper()
		for deadline := time.Now().Add(ample); ; time.Sleep(time.Millisecond) {
			id++
			if _, err := client.Prepare(id, observation).Wait(); holds(err) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("last error %v, status %+v", err, client.Status())
			}
		}
	}
	must.Succeed(t, process.Signal(syscall.SIGSTOP))
	defer func() { must.Succeed(t, process.Signal(syscall.SIGCONT)) }()
	until(func(err error) bool { return errors.Is(err, pluginclient.ErrDown) && !client.Status().Connected })
	must.Succeed(t, process.Signal(syscall.SIGCONT))
	until(func(err error) bool { return err == nil })
}
