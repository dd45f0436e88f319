//go:build nvml

package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const built = true

// library is an NVML whose Init has succeeded. Its symbols are bound lazily, so
// a call without that, or of a function that the driver lacks, ends the process.
// Only functions that every driver has are used.
type library struct {
	nvml nvml.Interface
	// known keeps each device's ID and name, by index, for when it stops answering.
	known map[int]Device
}

func openDriver() (driver, error) { return start(nvml.New()) }

func start(lib nvml.Interface) (driver, error) {
	switch result := lib.Init(); result {
	case nvml.SUCCESS:
		return &library{nvml: lib, known: map[int]Device{}}, nil
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return nil, errors.New("there is no NVIDIA driver: libnvidia-ml.so.1 was not found")
	default:
		return nil, fmt.Errorf("the NVIDIA driver does not start: %w", result)
	}
}

func (l *library) close() { _ = l.nvml.Shutdown() }

func (l *library) version() string {
	version, _ := l.nvml.SystemGetDriverVersion()
	return cmp.Or(version, "unknown")
}

func (l *library) devices() []Device {
	count, result := l.nvml.DeviceGetCount()
	if result != nvml.SUCCESS {
		count = len(l.known)
	}
	list := make([]Device, count)
	for index := range list {
		list[index] = l.measure(index)
		l.known[index] = list[index]
	}
	return list
}

func (l *library) measure(index int) Device {
	last := l.known[index]
	d := Device{ID: cmp.Or(last.ID, strconv.Itoa(index)), Name: last.Name, Memory: last.Memory, Utilisation: -1}
	handle, result := l.nvml.DeviceGetHandleByIndex(index)
	var id string
	if result == nvml.SUCCESS {
		id, result = handle.GetUUID()
	}
	if result != nvml.SUCCESS {
		d.Fault = fmt.Sprintf("it does not answer: %v", result)
		return d
	}
	d.ID = id
	if name, result := handle.GetName(); result == nvml.SUCCESS {
		d.Name = name
	}
	switch memory, result := handle.GetMemoryInfo(); result {
	case nvml.SUCCESS:
		d.Memory, d.Used = int64(memory.Total), int64(memory.Total-min(memory.Free, memory.Total))
	case nvml.ERROR_NOT_SUPPORTED:
		d.Fault = "it does not report its memory; declare it with the gpus setting"
	default:
		d.Fault = fmt.Sprintf("its memory cannot be read: %v", result)
	}
	if rates, result := handle.GetUtilizationRates(); result == nvml.SUCCESS {
		d.Utilisation = float64(min(rates.Gpu, 100)) / 100
	}
	return d
}
