package host

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/node/internal/compute/gpu"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

func account(list ...gpu.Device) *devices {
	g := &devices{changed: make(chan struct{})}
	for _, d := range list {
		g.add(d, nil)
	}
	return g
}

func TestDeviceMemoryIsNotGivenTwice(t *testing.T) {
	g := account(gpu.Device{ID: "a", Memory: 100, Used: 30})
	d := g.list[0]
	free := func(when string, want int64) {
		t.Helper()
		if got := d.free(); got != want {
			t.Errorf("%s, %d bytes are free; want %d", when, got, want)
		}
	}
	c, _ := g.claim("f", 50, "")
	free("while it starts beside another program", 20)
	if _, err := g.claim("g", 21, ""); !strings.Contains(fmt.Sprint(err), "has 20 B free") {
		t.Errorf("got %v", err)
	}
	c.ready, d.Used = true, 90
	free("when it uses more than it said", 10)
	d.Used = 5
	free("when it uses less", 50)
	d.Used = 80
	g.release(c)
	free("once it has gone", 70)
}

func TestChoiceOfDevice(t *testing.T) {
	g := account(
		gpu.Device{ID: "broken", Memory: 900, Fault: "lost"}, gpu.Device{ID: "busy", Memory: 200, Utilisation: 0.9},
		gpu.Device{ID: "small", Memory: 50}, gpu.Device{ID: "large", Memory: 60},
	)
	for _, step := range []struct{ on, want string }{{"", "large"}, {"broken", "small"}, {"", "busy"}, {"small", "small"}} {
		if c, err := g.claim("f", 50, step.on); c.deviceID() != step.want {
			t.Errorf("got %q and error %v; want %s", c.deviceID(), err, step.want)
		}
	}
}

func TestADeviceIsGivenUpOnlyAfterRepeatedFaults(t *testing.T) {
	good := gpu.Device{ID: "a", Memory: 100}
	g := account(good)
	c, _ := g.claim("f", 50, "")
	for i := 1; i <= maxGPUFaults; i++ {
		if c.device.update([]gpu.Device{{ID: "a", Fault: "lost"}}); c.lost() != (i == maxGPUFaults) {
			t.Errorf("after %d faults, lost is %t", i, c.lost())
		}
	}
	if c.device.update([]gpu.Device{good}); c.lost() {
		t.Error("it has not come back")
	}
}

func TestDevicesComeAndGoWhileTheNodeRuns(t *testing.T) {
	g := account()
	measure := func(list ...gpu.Device) {
		g.admit(gpu.Report{Devices: list, Why: "no driver"}, func() *dispatch.Device { return nil })
		for _, d := range g.list {
			d.update(list)
		}
	}
	measure()
	if _, err := g.claim("f", 50, ""); !strings.Contains(fmt.Sprint(err), "no driver") {
		t.Errorf("before the driver: %v", err)
	}
	measure(gpu.Device{ID: "card", Memory: 100})
	c, err := g.claim("f", 50, "")
	for range maxGPUFaults + 1 {
		measure(gpu.Device{ID: "slice", Memory: 20})
	}
	if c.deviceID() != "card" || !c.lost() || len(g.list) != 2 {
		t.Fatalf("the claim is %+v, with the error %v, among %d devices", c, err, len(g.list))
	}
	g.release(c)
	if measure(gpu.Device{ID: "slice", Memory: 20}); len(g.list) != 1 || g.list[0].ID != "slice" {
		t.Errorf("%d devices are left, the first %s", len(g.list), g.list[0].ID)
	}
}

func TestAnInstanceOnAGPUHasAFixedQuota(t *testing.T) {
	var bounded, unbounded instance.Spec
	bounded.Cores = config.Cores{Min: 0.1, Max: 1.5}
	bounded.OnDevice("a")
	unbounded.OnDevice("a")
	if bounded.Cores != (config.Cores{Min: 1.5, Max: 1.5}) || unbounded.Cores.Min < 1 || unbounded.Cores.Min != unbounded.Cores.Max {
		t.Errorf("got %v and %v", bounded.Cores, unbounded.Cores)
	}
}
