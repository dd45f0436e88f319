package instance

import (
	"cmp"
	"maps"
	"net/netip"
	"runtime"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
)

// Spec describes an instance: the function, whole, and what the node adds to it. A
// driver thus sees a new key of a function without any change here.
type Spec struct {
	// Function has passed the checks of its manifest or configuration. A Memory of 0 is no limit.
	manifest.Function
	// ID is unique among the node's running instances.
	ID string
	// Configured says that it comes from the node's own settings, and was not deployed.
	Configured bool
	// Dir is a process's working folder. Only a configured function may write there.
	Dir string
	// Scratch is a task's folder on disk, as the task sees it.
	Scratch string
	// Device is the UUID of the only GPU that it sees; see OnDevice.
	Device string
	// SecretValues become files, by name, in the folder $DUNLIN_SECRETS_DIR.
	SecretValues    map[string][]byte
	PullSecretValue []byte
	// Note is UTF-8 text that stays with a container and comes back in a Survivor.
	// Whoever can use Docker can read it.
	Note string
	// Paused starts it as after SetPaused. A paused container is then adopted as it
	// is, and not ready until it is thawed.
	Paused bool
	// Unchecked starts an instance in exec mode even if its command cannot be run now.
	Unchecked bool
	// Log, if set, takes the output, which thus outlives the instance.
	Log *Log

	// cpuImage is the image that a GPU variant stands beside, if any.
	cpuImage string
}

// OnDevice turns the spec into that of the function's GPU variant.
func (s *Spec) OnDevice(device string) {
	s.cpuImage = s.Image
	s.Function, s.Device = s.OnGPU(), device
	// The core controller sees none of its calls arrive, so its quota is pinned.
	limit := cmp.Or(s.Cores.Max, float64(runtime.NumCPU()))
	s.Cores = config.Cores{Min: limit, Max: limit}
}

// DefaultEnv sets a variable unless the function does. It makes Env the spec's own copy.
func (s *Spec) DefaultEnv(name, value string) {
	env := map[string]string{name: value}
	maps.Copy(env, s.Env)
	s.Env = env
}

// gatewayVar is unset for an instance that has no way to this node.
const gatewayVar = "DUNLIN_GATEWAY_URL"

// Gateway is where functions call each other.
type Gateway interface {
	// URL is for the function's processes.
	URL(function string) string
	// URLOn is for its containers in a subnet, in which this machine has that address.
	URLOn(function string, bridge netip.Prefix) (string, error)
}
