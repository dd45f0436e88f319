// Package gpu finds and measures this machine's NVIDIA devices.
//
// NVML needs cgo, so only a build with the tag nvml has it. In any other build,
// and on a machine with no driver, everything here works and finds no device.
package gpu

import "time"

// Device is one GPU, or one MIG slice of a GPU, at one moment.
type Device struct {
	// ID is what CUDA_VISIBLE_DEVICES and Docker know it by: from NVML, its UUID.
	ID, Name string
	// Memory is its total in bytes, and Used what all processes hold of that.
	Memory, Used int64
	// Utilisation is the share of time in which it lately ran a kernel, from 0 to
	// 1, or negative if it does not say.
	Utilisation float64
	// Fault, unless empty, says why it cannot be used.
	Fault string
}

// Report is what a probe found.
type Report struct {
	// NVML says whether this binary was built with it.
	NVML bool
	// Driver is the driver's version, or empty if none was reached.
	Driver  string
	Devices []Device
	// Without any device, Why gives the cause and Fix the cure.
	Why, Fix string
}

// driver is NVML once it has started.
type driver interface {
	version() string
	devices() []Device
	close()
}

// reopenEvery spaces out the tries to reach a driver, or to find a first device.
const reopenEvery = 10 * time.Second

// Monitor keeps the driver open. It is not safe for concurrent use.
type Monitor struct {
	open   func() (driver, error)
	opened time.Time
	driver driver // nil if there is none
	why    string
	found  bool // the driver has listed a device
}

// Open never fails: without a driver, the monitor reports why there is none, and
// goes on looking for one.
func Open() *Monitor { return &Monitor{open: openDriver} }

// Report measures the devices now.
func (m *Monitor) Report() Report {
	// NVML lists the cards that there were when it started.
	if !m.found && time.Since(m.opened) >= reopenEvery {
		m.Close()
		var err error
		if m.driver, err = m.open(); err != nil {
			m.why = err.Error()
		}
		m.opened = time.Now()
	}
	r := Report{NVML: built}
	const byHand = ", or declare the devices with the gpus setting"
	switch {
	case !built:
		r.Why, r.Fix = m.why, "build it with CGO_ENABLED=1 and -tags nvml"+byHand
	case m.driver == nil:
		r.Why, r.Fix = m.why, "install and load NVIDIA's driver"+byHand
	default:
		if r.Driver, r.Devices = m.driver.version(), m.driver.devices(); len(r.Devices) == 0 {
			r.Why, r.Fix = "the driver lists no device", "see what nvidia-smi says"+byHand
		}
	}
	m.found = m.found || len(r.Devices) > 0
	return r
}

// Close lets go of the driver.
func (m *Monitor) Close() {
	if m.driver != nil {
		m.driver.close()
		m.driver, m.why = nil, "the driver has been closed"
	}
}

// Probe looks once.
func Probe() Report {
	m := Open()
	defer m.Close()
	return m.Report()
}
