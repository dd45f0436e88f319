package config

import (
	"fmt"
	"strconv"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// The values of CoresSettings.CoresLaw, besides Off.
const (
	LawScaled    = "scaled"
	LawPublished = "published"
)

// CoresSettings are part of a Node.
type CoresSettings struct {
	// CoresBudget is what the controller shares out. With zero it is all that the
	// node may use, less CoresReserve.
	CoresBudget, CoresReserve float64
	CoresLaw                  string
	CoresSetPoint             float64
	CoresInterval             time.Duration
	QuotaPeriod               time.Duration
}

var coresSettings = []setting{
	{"cores", "0", "cores that functions with an SLA share; at most, and with 0, all that the node may use less --cores-reserve",
		plain("cores", parseCores, func(n *Node) *float64 { return &n.CoresBudget })},
	{"cores_reserve", "0.2", "cores that the core controller leaves to the node itself",
		plain("cores", parseCores, func(n *Node) *float64 { return &n.CoresReserve })},
	{"cores_law", LawScaled, "how quotas follow SLAs: scaled, published or off; fixed quotas apply under all three",
		plain("law", parseLaw, func(n *Node) *string { return &n.CoresLaw })},
	{"cores_set_point", "0.5", "share of its SLA within which the scaled law keeps a function's mean response time",
		plain("share", parseSetPoint, func(n *Node) *float64 { return &n.CoresSetPoint })},
	{"cores_interval", "1s", "time between the core controller's measurements, 100ms to 1m",
		plain("duration", durationWithin(100*time.Millisecond, time.Minute), func(n *Node) *time.Duration { return &n.CoresInterval })},
	{"quota_period", "100ms", "period of CPU quotas, 10ms to 1s; a call can stall for this long, so keep it below half the shortest SLA",
		plain("duration", durationWithin(10*time.Millisecond, time.Second), func(n *Node) *time.Duration { return &n.QuotaPeriod })},
}

// parseLaw also takes false, which YAML tools write in place of off.
func parseLaw(text string) (string, error) {
	if on, err := yamlfile.ParseBool(text); err == nil && !on {
		return Off, nil
	}
	return yamlfile.OneOf(LawScaled, LawPublished, Off)(text)
}

func parseSetPoint(text string) (float64, error) {
	if share, err := strconv.ParseFloat(text, 64); err == nil && share >= 0.01 && share <= 1 {
		return share, nil
	}
	return 0, fmt.Errorf("%.80q is not a share from 0.01 to 1", text)
}

func durationWithin(low, high time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := yamlfile.ParseDuration(text)
		if err == nil && (d < low || d > high) {
			return 0, fmt.Errorf("%v is out of range; give from %v to %v", d, low, high)
		}
		return d, err
	}
}
