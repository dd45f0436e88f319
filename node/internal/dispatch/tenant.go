package dispatch

import (
	"net/http"
	"time"
)

type sharing struct{}

// Tenant returns the name of the tenant that a client's headers establish, or an
// error to answer with.
func (d *Dispatcher) Tenant(http.Header) (string, error) { return "default/default", nil }

// Charge adds work that held no slot, such as a job's task, to a tenant's usage.
func (d *Dispatcher) Charge(tenant string, held time.Duration, cores, megabytes float64) {}

// CompareTenants is negative if a is to be served before b.
func (d *Dispatcher) CompareTenants(a, b string) int { return 0 }

type cost struct{}
