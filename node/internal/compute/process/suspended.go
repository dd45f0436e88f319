package process

import (
	"context"
	"slices"
)

// Suspended reports whether the server has been stopped from outside, as by SIGSTOP. It
// means nothing during a pause.
func (s *Service) Suspended(ctx context.Context) bool {
	run, tells := s.current().(interface{ Suspended(context.Context) bool })
	return tells && run.Suspended(ctx)
}

func (r *serverRun) Suspended(context.Context) bool { return AnySuspended(r.members()) }

// AnySuspended reports whether a signal has stopped one of the processes. A debugger's stop is none.
func AnySuspended(pids []int) bool {
	return slices.ContainsFunc(pids, func(pid int) bool {
		stat, err := statOf(pid)
		return err == nil && stat.State == "T"
	})
}
