package fairshare

import (
	"errors"
	"fmt"
	"time"
)

// Order is a way to rank tenants.
type Order uint8

const (
	// Proportional serves first the project with the least usage for its share,
	// and within it the user. It divides capacity in proportion to the shares.
	Proportional Order = iota
	// Synergy serves the highest [Ledger.Priority] first, by the formula of INFN's
	// Synergy. It ranks well, but does not divide capacity in proportion.
	Synergy
)

const maxPeriods = 16

// Config sets up a Ledger.
type Config struct {
	Order Order
	// Usage counts fully for one Period, and Decay times as much for each later
	// one, until Periods, at most 16, have passed. Usage.Cost fades at much the same pace, but smoothly.
	Period  time.Duration
	Periods int
	Decay   float64
	// DefaultShare is that of a project or user that has been given none.
	DefaultShare float64
	// These are for Priority.
	AgeUnit                              time.Duration
	AgeWeight, CoresWeight, MemoryWeight float64
	// MaxAccounts bounds the tenants that have not been declared. Any more share
	// the account Overflow.
	MaxAccounts int
}

func (c Config) check() error {
	switch {
	case c.Period < time.Millisecond || c.AgeUnit <= 0:
		return errors.New("the period must be at least 1ms, and the unit of age positive")
	case c.Periods < 1 || c.Periods > maxPeriods:
		return fmt.Errorf("there are %d periods; there must be 1 to %d", c.Periods, maxPeriods)
	case !(c.Decay >= 0 && c.Decay <= 1):
		return fmt.Errorf("the decay is %v; it must be from 0 to 1", c.Decay)
	case !(c.DefaultShare > 0):
		return fmt.Errorf("the default share is %v; it must be positive", c.DefaultShare)
	}
	return nil
}
