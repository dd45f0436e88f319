//go:build nvml

package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const built = true

// library is an NVML whose Init has succeeded. Its symbols are bound lazily, so
// a call without that, or of a function that the driver lacks, ends the process.
// Only functions that every driver has are used, and those for MIG if it has them.
type library struct {
	nvml nvml.Interface
	mig  bool
	// known keeps each card's devices, by index, for when it stops answering.
	known map[int][]Device
}

func openDriver() (driver, error) { return start(nvml.New()) }

func start(lib nvml.Interface) (driver, error) {
	switch result := lib.Init(); result {
	case nvml.SUCCESS:
		return &library{nvml: lib, mig: lib.Extensions().LookupSymbol("nvmlDeviceGetMigMode") == nil, known: map[int][]Device{}}, nil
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

func (l *library) devices() (list []Device) {
	count, result := l.nvml.DeviceGetCount()
	if result != nvml.SUCCESS {
		count = len(l.known)
	}
	for index := range count {
		l.known[index] = l.devicesOn(index)
		list = append(list, l.known[index]...)
	}
	return list
}

// devicesOn returns a card, or in MIG mode its slices, since only those can then be used.
func (l *library) devicesOn(index int) []Device {
	handle, result := l.nvml.DeviceGetHandleByIndex(index)
	var card Device
	if result == nvml.SUCCESS {
		card, result = measure(handle)
	}
	if result != nvml.SUCCESS {
		lost := slices.Clone(l.known[index])
		if len(lost) == 0 {
			lost = []Device{{ID: strconv.Itoa(index)}}
		}
		for i := range lost {
			lost[i].Used, lost[i].Utilisation, lost[i].Fault = 0, -1, fmt.Sprintf("it does not answer: %v", result)
		}
		return lost
	}
	if l.mig {
		if mode, _, result := handle.GetMigMode(); result == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE {
			if found := slicesOf(handle); len(found) > 0 {
				return found
			}
			card.Fault = "it is in MIG mode and has no compute instance; make some with nvidia-smi mig, or turn MIG off"
		}
	}
	return []Device{card}
}

func slicesOf(card nvml.Device) (found []Device) {
	places, _ := card.GetMaxMigDeviceCount() // A failure gives none.
	var instances []int
	sharers := map[int]int64{}
	for place := range places {
		handle, result := card.GetMigDeviceHandleByIndex(place)
		if result != nvml.SUCCESS {
			continue // The place is empty.
		}
		d, measured := measure(handle)
		if instance, result := handle.GetGpuInstanceId(); measured == nvml.SUCCESS && result == nvml.SUCCESS {
			found, instances = append(found, d), append(instances, instance)
			sharers[instance]++
		}
	}
	// The compute instances of one GPU instance each report all of its memory.
	for i, instance := range instances {
		found[i].Memory /= sharers[instance]
		found[i].Used /= sharers[instance]
	}
	return found
}

func measure(handle nvml.Device) (Device, nvml.Return) {
	id, result := handle.GetUUID()
	d := Device{ID: id, Utilisation: -1}
	if result != nvml.SUCCESS {
		return d, result
	}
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
	return d, nvml.SUCCESS
}
