package dispatch

import "time"

// meter measures a function's calls at this node for the core controller.
// Guarded by Dispatcher.mu.
type meter struct{}

// begin notes a call that is handed to a CPU instance.
func (m *meter) begin(now, arrived time.Duration) {}

// end notes that a call has left its instance. onGPU ones had no begin.
func (m *meter) end(now, arrived, started time.Duration, completed, onGPU bool) {}
