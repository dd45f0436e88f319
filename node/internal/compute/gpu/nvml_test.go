//go:build nvml

package gpu

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
)

func monitorOf(lib nvml.Interface) *Monitor {
	return &Monitor{open: func() (driver, error) { return start(lib) }}
}

func mockDevice(id string, free uint64, busy uint32) *mock.Device {
	return &mock.Device{
		GetUUIDFunc:             func() (string, nvml.Return) { return id, nvml.SUCCESS },
		GetMigModeFunc:          func() (int, int, nvml.Return) { return 0, 0, nvml.ERROR_NOT_SUPPORTED },
		GetNameFunc:             func() (string, nvml.Return) { return "Mock", nvml.SUCCESS },
		GetMemoryInfoFunc:       func() (nvml.Memory, nvml.Return) { return nvml.Memory{Total: 1000, Free: free}, nvml.SUCCESS },
		GetUtilizationRatesFunc: func() (nvml.Utilization, nvml.Return) { return nvml.Utilization{Gpu: busy}, nvml.SUCCESS },
	}
}

// symbols gives each look-up of a function that result.
func symbols(result error) func() nvml.ExtendedInterface {
	return func() nvml.ExtendedInterface {
		return &mock.ExtendedInterface{LookupSymbolFunc: func(string) error { return result }}
	}
}

func mockLibrary(devices ...*mock.Device) *mock.Interface {
	return &mock.Interface{
		InitFunc:                   func() nvml.Return { return nvml.SUCCESS },
		ExtensionsFunc:             symbols(nil),
		ShutdownFunc:               func() nvml.Return { return nvml.SUCCESS },
		SystemGetDriverVersionFunc: func() (string, nvml.Return) { return "550.54", nvml.SUCCESS },
		DeviceGetCountFunc:         func() (int, nvml.Return) { return len(devices), nvml.SUCCESS },
		DeviceGetHandleByIndexFunc: func(i int) (nvml.Device, nvml.Return) { return devices[i], nvml.SUCCESS },
	}
}

// The mock panics at any call that it has not been given.
func TestNothingIsCalledAfterAFailedInit(t *testing.T) {
	for result, want := range map[nvml.Return]string{
		nvml.ERROR_LIBRARY_NOT_FOUND: "there is no NVIDIA driver", nvml.ERROR_DRIVER_NOT_LOADED: "does not start",
	} {
		m := monitorOf(&mock.Interface{InitFunc: func() nvml.Return { return result }})
		if r := m.Report(); !r.NVML || r.Driver != "" || !strings.Contains(r.Why, want) {
			t.Errorf("got %+v, want %s", r, want)
		}
		m.Close()
	}
}

func TestDevicesAreMeasured(t *testing.T) {
	silent, unified := mockDevice("GPU-b", 1000, 0), mockDevice("GPU-c", 0, 0)
	silent.GetUtilizationRatesFunc = func() (nvml.Utilization, nvml.Return) { return nvml.Utilization{}, nvml.ERROR_NOT_SUPPORTED }
	unified.GetMemoryInfoFunc = func() (nvml.Memory, nvml.Return) { return nvml.Memory{}, nvml.ERROR_NOT_SUPPORTED }
	lib := mockLibrary(mockDevice("GPU-a", 400, 35), silent, unified)
	m := monitorOf(lib)
	want := []Device{
		{ID: "GPU-a", Name: "Mock", Memory: 1000, Used: 600, Utilisation: 0.35},
		{ID: "GPU-b", Name: "Mock", Memory: 1000, Utilisation: -1},
		{ID: "GPU-c", Name: "Mock", Fault: "it does not report its memory; declare it with the gpus setting"},
	}
	if r := m.Report(); r.Driver != "550.54" || r.Why != "" || !slices.Equal(r.Devices, want) {
		t.Errorf("got %+v", r)
	}
	m.Close()
	m.Close()
	if r := m.Report(); len(lib.ShutdownCalls()) != 1 || len(r.Devices) != 0 {
		t.Errorf("after %d shutdowns, got %+v", len(lib.ShutdownCalls()), r)
	}
}

func TestALostDeviceKeepsItsID(t *testing.T) {
	lib := mockLibrary(mockDevice("GPU-a", 400, 35))
	m := monitorOf(lib)
	m.Report()
	lib.DeviceGetCountFunc = func() (int, nvml.Return) { return 0, nvml.ERROR_UNKNOWN }
	lib.DeviceGetHandleByIndexFunc = func(int) (nvml.Device, nvml.Return) { return nil, nvml.ERROR_GPU_IS_LOST }
	if d := m.Report().Devices; len(d) != 1 || d[0].ID != "GPU-a" || d[0].Fault == "" {
		t.Errorf("got %+v", d)
	}
}

// inMIGMode gives a card a slice at each place, in that GPU instance; 0 leaves the place empty.
func inMIGMode(card *mock.Device, instances ...int) *mock.Device {
	card.GetMigModeFunc = func() (int, int, nvml.Return) { return nvml.DEVICE_MIG_ENABLE, nvml.DEVICE_MIG_ENABLE, nvml.SUCCESS }
	card.GetMaxMigDeviceCountFunc = func() (int, nvml.Return) { return len(instances), nvml.SUCCESS }
	card.GetMigDeviceHandleByIndexFunc = func(place int) (nvml.Device, nvml.Return) {
		if instances[place] == 0 {
			return nil, nvml.ERROR_NOT_FOUND
		}
		slice := mockDevice("MIG-"+string(rune('a'+place)), 0, 0)
		slice.GetMemoryInfoFunc = func() (nvml.Memory, nvml.Return) { return nvml.Memory{Total: 200, Free: 180}, nvml.SUCCESS }
		slice.GetUtilizationRatesFunc = func() (nvml.Utilization, nvml.Return) { return nvml.Utilization{}, nvml.ERROR_NOT_SUPPORTED }
		slice.GetGpuInstanceIdFunc = func() (int, nvml.Return) { return instances[place], nvml.SUCCESS }
		return slice, nvml.SUCCESS
	}
	return card
}

func TestCardInMIGModeOffersOnlyItsSlices(t *testing.T) {
	pending := mockDevice("GPU-c", 1000, 0)
	pending.GetMigModeFunc = func() (int, int, nvml.Return) { return nvml.DEVICE_MIG_DISABLE, nvml.DEVICE_MIG_ENABLE, nvml.SUCCESS }
	got := monitorOf(mockLibrary(inMIGMode(mockDevice("GPU-a", 1000, 0), 1, 0, 2, 2), pending, inMIGMode(mockDevice("GPU-b", 1000, 0), 0, 0))).Report().Devices
	want := []Device{
		{ID: "MIG-a", Name: "Mock", Memory: 200, Used: 20, Utilisation: -1},
		{ID: "MIG-c", Name: "Mock", Memory: 100, Used: 10, Utilisation: -1},
		{ID: "MIG-d", Name: "Mock", Memory: 100, Used: 10, Utilisation: -1},
		{ID: "GPU-c", Name: "Mock", Memory: 1000},
	}
	if len(got) != 5 || !slices.Equal(got[:4], want) || !strings.Contains(got[4].Fault, "MIG mode") {
		t.Errorf("got %+v", got)
	}
}

func TestDriverFromBeforeMIGIsNotAskedAboutIt(t *testing.T) {
	card := mockDevice("GPU-a", 400, 35)
	lib := mockLibrary(card)
	lib.ExtensionsFunc = symbols(errors.New("undefined symbol"))
	if got := monitorOf(lib).Report().Devices; len(got) != 1 || len(card.GetMigModeCalls()) > 0 {
		t.Errorf("got %+v after %d questions", got, len(card.GetMigModeCalls()))
	}
}

func TestDriverThatLoadsLaterIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lib := mockLibrary(mockDevice("GPU-a", 400, 35))
		loaded := lib.InitFunc
		lib.InitFunc = func() nvml.Return { return nvml.ERROR_DRIVER_NOT_LOADED }
		m := monitorOf(lib)
		m.Report()
		lib.InitFunc = loaded
		for _, want := range []int{0, 1, 1} {
			if r := m.Report(); len(r.Devices) != want {
				t.Errorf("got %+v, want %d devices", r, want)
			}
			time.Sleep(reopenEvery)
		}
		if n := len(lib.InitCalls()); n != 2 {
			t.Errorf("NVML was started %d times", n)
		}
	})
}
