package openfaas

import (
	"cmp"
	"fmt"
	"strings"
)

// unameArchitectures are Docker Swarm's names for the ones that Go calls otherwise.
var unameArchitectures = map[string]string{"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "armhf": "arm"}

// constrain takes Kubernetes's node selectors, KEY=VALUE, and Docker Swarm's
// node.labels.KEY == VALUE. It refuses any other, rather than run the function
// where it must not.
func (t *translation) constrain() error {
	wanted := map[string]string{}
	for _, text := range t.Constraints {
		key, value, ok := strings.Cut(text, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(strings.TrimPrefix(value, "="))
		if !ok || key == "" || strings.ContainsAny(key, "!<> ") {
			return refuse("constraints", fmt.Errorf("%.80q cannot be honoured; give the nodes a label, and write KEY=VALUE", text))
		}
		switch key = strings.TrimPrefix(key, "node.labels."); strings.TrimPrefix(key, "beta.") {
		case "kubernetes.io/os", "node.platform.os":
			if value != "linux" {
				return refuse("constraints", fmt.Errorf("%.80q cannot be honoured; images run on linux", text))
			}
			continue
		case "kubernetes.io/arch", "node.platform.arch":
			key, value = "", cmp.Or(unameArchitectures[value], value)
		}
		if earlier, ok := wanted[key]; ok && earlier != value {
			return refuse("constraints", fmt.Errorf("%.80q contradicts an earlier one; remove one of them", text))
		}
		wanted[key] = value
	}
	if arch, ok := wanted[""]; ok {
		t.f.Arch = []string{arch}
		delete(wanted, "")
	}
	t.f.Constraints = wanted
	return nil
}
