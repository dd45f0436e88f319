package openfaas

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

const (
	// unlimitedMemory stands in where there is no limit, since every instance has
	// one. It fits the Node.js and Python templates.
	unlimitedMemory = 256 << 20
	// leastMemory and leastCores are the lowest limits that Docker takes.
	leastMemory, leastCores = 6 << 20, 0.01
)

// given returns nil for resources that say nothing.
func (r *Resources) given() *Resources {
	if r == nil || *r == (Resources{}) {
		return nil
	}
	return r
}

var cpuForm = regexp.MustCompile(`^([0-9]{1,7}(\.[0-9]*)?|\.[0-9]+)m?$`)

// parse gives zero for what is left out. A bare m after a size is a megabyte, as
// Docker Swarm had it, and not Kubernetes's thousandth of a byte.
func (r *Resources) parse(key string) (memory int64, cores float64, err error) {
	if r == nil {
		return 0, 0, nil
	}
	if memory, err = yamlfile.ParseSize(cmp.Or(r.Memory, "0")); err != nil {
		return 0, 0, refuse(key+".memory", fmt.Errorf("%.80q is not a size; write it like 128Mi or 1Gi", r.Memory))
	}
	if memory > 0 && memory < 1<<20 {
		return 0, 0, refuse(key+".memory", fmt.Errorf("%.80q is only %d bytes; write it like 128Mi or 1Gi", r.Memory, memory))
	}
	if r.CPU != "" && !cpuForm.MatchString(r.CPU) {
		return 0, 0, refuse(key+".cpu", fmt.Errorf("%.80q is not an amount of CPU; write it like 500m or 0.5", r.CPU))
	}
	number, thousandths := strings.CutSuffix(r.CPU, "m")
	cores, _ = strconv.ParseFloat(number, 64) // It has the form, or is empty.
	if thousandths {
		cores /= 1000
	}
	return memory, cores, nil
}

func (t *translation) resources() error {
	limit, mostCores, err := t.Limits.parse("limits")
	if err != nil {
		return err
	}
	request, cores, err := t.Requests.parse("requests")
	if err != nil {
		return err
	}
	t.f.Memory = cmp.Or(limit, max(request, unlimitedMemory))
	if request > 0 && request != t.f.Memory {
		t.cannotHonour("requests.memory", "an instance reserves all of its limit, %s", quantity(t.f.Memory))
	}
	if t.f.Memory < leastMemory {
		t.f.Memory = leastMemory
		t.cannotHonour("limits.memory", "it is raised to %s, the least that Docker takes", quantity(leastMemory))
	}
	if t.f.Cores.Max = mostCores; mostCores > 0 && mostCores < leastCores {
		t.f.Cores.Max = leastCores
		t.cannotHonour("limits.cpu", "it is raised to 10m, the least that Docker takes")
	}
	if cores > 0 {
		t.cannotHonour("requests.cpu", "placement goes by memory, and reserves no CPU")
	}
	return nil
}

func quantity(bytes int64) string {
	if bytes%(1<<20) == 0 {
		return fmt.Sprintf("%dMi", bytes>>20)
	}
	return strconv.FormatInt(bytes, 10)
}

// limitsOf describes a function that was not deployed in these terms.
func limitsOf(f *manifest.Function) *Resources {
	var r Resources
	if f.Memory > 0 {
		r.Memory = quantity(f.Memory)
	}
	if f.Cores.Max > 0 {
		r.CPU = fmt.Sprintf("%.0fm", math.Round(f.Cores.Max*1000))
	}
	return r.given()
}
