// Package cores sizes CPU quotas so that functions meet their SLAs, with one PI
// [Loop] for each instance and one budget for the node.
//
// The caller owns the clock and the kernel. Once a period it gives each loop a
// [Window] through [Loop.Measure]. Between periods, several times in an SLA, it
// shows the loop its [Backlog] through [Loop.Watch], which can only raise a quota.
// After either it calls [Allocate] on all of the node's loops, and applies each
// [Loop.Quota].
//
// The PI law and the sharing follow ROMA (Politecnico di Milano). With the error
// e = scale × (1/target − 1/response time), a loop goes on from what it was granted:
//
//	u[k] = u[k−1] + 0.21 (e[k] − e[k−1]) + 0.17 e[k]
//
// [Published] rounds up at each step, and so gives back a surplus only when e ≤ −0.59.
// One idle period resets it to the minimum. [Scaled] keeps the fraction, raises nothing
// unless the instance was throttled, and borrows spare cores while calls are nearly
// late or hold slots that others wait for.
package cores
