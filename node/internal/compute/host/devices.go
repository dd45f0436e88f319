package host

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/compute/gpu"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

const (
	gpuInterval = time.Second
	// A device is given up after so many faults in a row, since its instances go too.
	maxGPUFaults = 3
	unlisted     = "the driver no longer lists it"
)

// devices is the node's account of its GPUs. Guarded by Host.mu.
type devices struct {
	list []*device
	// none says why the list is empty, if it is.
	none string
	// watched says that devices may yet be added.
	watched bool
	// changed is closed, and replaced, when there may be more room or a new fault.
	changed chan struct{}
}

type device struct {
	gpu.Device
	shared *dispatch.Device
	claims []*claim
	faults int
}

// claim is memory that is set aside on a device. Its methods take nil for none.
type claim struct {
	device   *device
	id       string // the device's, which never changes
	function string
	bytes    int64
	// ready says that the device's measured use now includes the instance's.
	ready bool
}

// openGPUs finds the devices, and goes on measuring those that can be measured.
func (h *Host) openGPUs() {
	h.gpus = &devices{none: "its gpus setting is off", changed: make(chan struct{})}
	for _, d := range h.Config.GPUs.Declared {
		h.gpus.add(gpu.Device{ID: d.ID, Name: "declared", Memory: d.Memory, Utilisation: -1}, h.Dispatcher.NewDevice())
	}
	if h.Config.GPUs.Off || len(h.gpus.list) > 0 {
		return
	}
	monitor := gpu.Open()
	first := monitor.Report()
	h.gpus.admit(first, h.Dispatcher.NewDevice)
	if h.gpus.watched = first.NVML; !first.NVML {
		return
	}
	h.background.Go(func() {
		defer monitor.Close()
		periodic.Run(h.alive, gpuInterval, func() { h.measureGPUs(monitor.Report()) })
	})
}

// admit adds the devices that are new, as when the driver has loaded or a card has been
// sliced, and forgets those that have gone and are not in use. It returns the new IDs.
func (g *devices) admit(report gpu.Report, share func() *dispatch.Device) (added []string) {
	g.none = report.Why + "; " + report.Fix
	g.list = slices.DeleteFunc(g.list, func(d *device) bool { return d.Fault == unlisted && len(d.claims) == 0 })
	for _, d := range report.Devices {
		if !slices.ContainsFunc(g.list, func(known *device) bool { return known.ID == d.ID }) {
			g.add(d, share())
			added = append(added, d.ID)
		}
	}
	return added
}

func (g *devices) add(d gpu.Device, shared *dispatch.Device) {
	g.list = append(g.list, &device{Device: d, shared: shared})
}

func (h *Host) measureGPUs(report gpu.Report) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range h.gpus.admit(report, h.Dispatcher.NewDevice) {
		h.Journal.Record("", "", "gpu", "GPU %s was found", id)
	}
	for _, d := range h.gpus.list {
		worked := d.Fault == ""
		if d.update(report.Devices); d.Utilisation >= 0 {
			d.shared.Observe(d.Utilisation)
		}
		if worked == (d.Fault == "") {
			continue
		}
		if worked {
			h.Journal.Record("", "", "gpu", "GPU %s is no longer used: %s", d.ID, d.Fault)
		} else {
			h.Journal.Record("", "", "gpu", "GPU %s works again", d.ID)
		}
		for _, i := range h.instances {
			if i.GPU.Only() {
				h.changed(i)
			}
		}
	}
	h.gpus.announce()
}

func (d *device) update(measured []gpu.Device) {
	fault := unlisted
	if at := slices.IndexFunc(measured, func(m gpu.Device) bool { return m.ID == d.ID }); at >= 0 {
		if fault = measured[at].Fault; fault == "" {
			d.Device, d.faults = measured[at], 0
			return
		}
	}
	if d.faults++; d.faults >= maxGPUFaults {
		d.Fault, d.Utilisation = fault, -1
	}
}

func (g *devices) announce() {
	close(g.changed)
	g.changed = make(chan struct{})
}

// free is the lesser of what is not set aside, and what is not in use or about to be.
func (d *device) free() int64 {
	if d.Fault != "" {
		return 0
	}
	var claimed, coming int64
	for _, c := range d.claims {
		if claimed += c.bytes; !c.ready {
			coming += c.bytes
		}
	}
	return d.Memory - max(claimed, d.Used+coming)
}

// claim sets memory aside on the best device. An instance that is on one already
// names it, and keeps it if it works.
func (g *devices) claim(function string, bytes int64, on string) (*claim, error) {
	working := slices.DeleteFunc(slices.Clone(g.list), func(d *device) bool { return d.Fault != "" })
	var most int64
	choice := make([]placement.GPU, len(working))
	for i, d := range working {
		choice[i], most = placement.GPU{ID: d.ID, Free: d.free(), Utilisation: d.Utilisation}, max(most, d.free())
	}
	at := slices.IndexFunc(working, func(d *device) bool { return d.ID == on })
	if at < 0 {
		at = placement.ChooseGPU(choice, bytes)
	}
	switch {
	case len(g.list) == 0:
		return nil, errors.New("the node has none: " + g.none)
	case len(working) == 0:
		return nil, fmt.Errorf("GPU %s is not used: %s", g.list[0].ID, g.list[0].Fault)
	case at < 0:
		return nil, fmt.Errorf("it needs %s on a GPU but the node's roomiest has %s free", humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(most)))
	}
	d := working[at]
	c := &claim{device: d, id: d.ID, function: function, bytes: bytes}
	d.claims = append(d.claims, c)
	return c, nil
}

// release follows the end of the claim's process.
func (g *devices) release(c *claim) {
	if c == nil {
		return
	}
	d := c.device
	d.claims = slices.DeleteFunc(d.claims, func(other *claim) bool { return other == c })
	if c.ready {
		d.Used = max(0, d.Used-c.bytes) // until the next measurement
	}
	g.announce()
}

// deviceID needs no lock.
func (c *claim) deviceID() string {
	if c == nil {
		return ""
	}
	return c.id
}

func (c *claim) lost() bool { return c != nil && c.device.Fault != "" }

// follow takes a change in the claim's instance, and returns its endpoint.
func (c *claim) follow(s instance.State, of *dispatch.Instance) *dispatch.Endpoint {
	var device *dispatch.Device
	if c != nil {
		c.ready, device = s.Pool != nil, c.device.shared
	}
	if s.Pool == nil {
		return nil
	}
	return of.NewEndpoint(s.Pool, device)
}

func (g *devices) describe() (list []*hostv1.Gpu) {
	for _, d := range g.list {
		running, queued := d.shared.Load()
		told := &hostv1.Gpu{
			Id: validText(d.ID), Name: validText(d.Name), MemoryBytes: d.Memory, FreeBytes: d.free(), Utilisation: d.Utilisation,
			Fault: validText(d.Fault), Running: int32(running), Queued: int32(queued),
		}
		for _, c := range d.claims {
			told.Functions = append(told.Functions, c.function)
		}
		slices.Sort(told.Functions)
		told.Functions = slices.Compact(told.Functions)
		list = append(list, told)
	}
	return list
}

// GPUs describes the node's devices.
func (h *Host) GPUs() []*hostv1.Gpu {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.gpus.describe()
}
