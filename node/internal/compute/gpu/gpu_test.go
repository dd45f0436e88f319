package gpu

import "testing"

// With the tag nvml this calls the real library, whether or not there is a driver.
func TestProbeFindsDevicesOrSaysWhyNot(t *testing.T) {
	for range 2 {
		r := Probe()
		if r.NVML != built || (len(r.Devices) == 0) != (r.Why != "" && r.Fix != "") || r.Driver == "" && len(r.Devices) > 0 {
			t.Errorf("got %+v", r)
		}
	}
}
