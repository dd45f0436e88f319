package dispatch

import "github.com/dunlin-faas/dunlin/scheduler"

// Handling sets one call apart from an ordinary one.
type Handling struct {
	// Tenant, unless empty, is a name from [Dispatcher.Tenant], and stands in for
	// the headers.
	Tenant string
	// Background makes it yield to calls with deadlines. It has none itself.
	Background bool
	// Policy, if set, decides it in place of the node's policy and plug-in.
	Policy scheduler.Policy
}
