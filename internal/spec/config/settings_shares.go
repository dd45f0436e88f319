package config

import (
	"fmt"
	"strconv"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// The values of SharesSettings.ShareOrder.
const (
	OrderProportional = "proportional"
	OrderSynergy      = "synergy"
)

// The bounds of a share.
const (
	MinShare = 0.001
	MaxShare = 1e9
)

// SharesSettings are those of fair share.
type SharesSettings struct {
	RequireKey   bool
	MaxTenants   int
	ShareOrder   string
	ShareDefault float64
	SharePeriod  time.Duration
	SharePeriods int
	ShareDecay   float64
	ShareAgeUnit time.Duration

	ShareAgeWeight, ShareCoresWeight, ShareMemoryWeight float64
}

var sharesSettings = []setting{
	{"require_key", "false", "refuse calls that have no tenant's API key",
		plain("bool", yamlfile.ParseBool, func(n *Node) *bool { return &n.RequireKey })},
	{"max_tenants", "4096", "accounts of tenants that have not been declared; any more share one",
		count(1, 1<<16, func(n *Node) *int { return &n.MaxTenants })},
	{"share_order", OrderProportional, "how tenants are ranked: proportional or synergy",
		plain("order", yamlfile.OneOf(OrderProportional, OrderSynergy), func(n *Node) *string { return &n.ShareOrder })},
	{"share_default", "10", "share of a project or user that has been given none",
		shareNumber(MinShare, MaxShare, func(n *Node) *float64 { return &n.ShareDefault })},
	{"share_period", "10s", "time for which a tenant's usage counts in full",
		plain("duration", parseSharePeriod, func(n *Node) *time.Duration { return &n.SharePeriod })},
	{"share_periods", "3", "periods after which usage no longer counts, up to 16",
		count(1, 16, func(n *Node) *int { return &n.SharePeriods })},
	{"share_decay", "0.5", "what usage is multiplied by for each period of its age",
		shareNumber(0, 1, func(n *Node) *float64 { return &n.ShareDecay })},
	{"share_age_unit", "1m", "synergy order: the wait that earns --share-age-weight",
		period(func(n *Node) *time.Duration { return &n.ShareAgeUnit })},
	{"share_age_weight", "1000", "synergy order: priority for each unit of waiting, and the loss for each retry",
		shareNumber(0, MaxShare, func(n *Node) *float64 { return &n.ShareAgeWeight })},
	{"share_cores_weight", "10000", "synergy order: priority of a project that has used no cores",
		shareNumber(0, MaxShare, func(n *Node) *float64 { return &n.ShareCoresWeight })},
	{"share_memory_weight", "7000", "synergy order: priority of a project that has used no memory",
		shareNumber(0, MaxShare, func(n *Node) *float64 { return &n.ShareMemoryWeight })},
}

func parseSharePeriod(text string) (time.Duration, error) {
	d, err := yamlfile.ParseDuration(text)
	if err == nil && (d < time.Second || d > 366*24*time.Hour) {
		err = fmt.Errorf("%s is out of range; give from 1s to 8784h", d)
	}
	return d, err
}

func shareNumber(low, high float64, target func(*Node) *float64) field {
	return plain("number", func(text string) (float64, error) {
		if v, err := strconv.ParseFloat(text, 64); err == nil && v >= low && v <= high {
			return v, nil
		}
		return 0, fmt.Errorf("%.40q is not a number from %g to %g", text, low, high)
	}, target)
}
