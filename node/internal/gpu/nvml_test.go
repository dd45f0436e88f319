//go:build nvml

package gpu

import (
	"slices"
	"strings"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
)

func mockDevice(id string, free uint64, busy uint32) *mock.Device {
	return &mock.Device{
		GetUUIDFunc:             func() (string, nvml.Return) { return id, nvml.SUCCESS },
		GetNameFunc:             func() (string, nvml.Return) { return "Mock", nvml.SUCCESS },
		GetMemoryInfoFunc:       func() (nvml.Memory, nvml.Return) { return nvml.Memory{Total: 1000, Free: free}, nvml.SUCCESS },
		GetUtilizationRatesFunc: func() (nvml.Utilization, nvml.Return) { return nvml.Utilization{Gpu: busy}, nvml.SUCCESS },
	}
}

func mockLibrary(devices ...*mock.Device) *mock.Interface {
	return &mock.Interface{
		InitFunc:                   func() nvml.Return { return nvml.SUCCESS },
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
		m := monitorOf(start(&mock.Interface{InitFunc: func() nvml.Return { return result }}))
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
	m := monitorOf(start(lib))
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
	m := monitorOf(start(lib))
	m.Report()
	lib.DeviceGetCountFunc = func() (int, nvml.Return) { return 0, nvml.ERROR_UNKNOWN }
	lib.DeviceGetHandleByIndexFunc = func(int) (nvml.Device, nvml.Return) { return nil, nvml.ERROR_GPU_IS_LOST }
	if d := m.Report().Devices; len(d) != 1 || d[0].ID != "GPU-a" || d[0].Fault == "" {
		t.Errorf("got %+v", d)
	}
}
