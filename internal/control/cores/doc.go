// Package cores sizes CPU quotas so that functions meet their SLAs, with one PI
// [Loop] for each instance and one budget for the node.
//
// The caller owns the clock and the kernel. Once a period it gives each loop a
// [Window] through [Loop.Measure]. Between periods, several times in an SLA, it
// shows the loop its [Backlog] through [Loop.Watch], which can only raise a quota.
// After either it calls [Allocate] on all of the node's loops, and applies each
// [Loop.Quota].
//
// The PI law and the sharing follow ROMA (Politecnico di Milano). docs/resources.md
// explains what [Scaled] adds.
package cores
