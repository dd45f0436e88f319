package dispatch

import (
	"net/http"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// Handling sets one call apart from an ordinary one.
type Handling struct {
	// Tenant, unless empty, is a name from [Dispatcher.Tenant], and stands in for
	// the headers.
	Tenant string
	// Background makes it yield to calls with deadlines. It has none itself.
	Background bool
	// Policy, if set, decides it in place of the node's policy and plug-in.
	Policy scheduler.Policy
	// AnyType makes a P2PFaaS task type that is not declared count as type 0.
	AnyType bool
	// Answer, if set, is called once, under no lock, just before the head of the
	// reply is written. It may set headers, which then replace the function's. The
	// reply goes to the writer that it returns.
	Answer func(http.ResponseWriter, *Trace) http.ResponseWriter

	notes notes
}
