package placement

import (
	"cmp"
	"fmt"
)

// Status is where an app is in its life.
type Status string

// The statuses of an app. Exited is final.
const (
	Running Status = "running"
	Paused  Status = "paused"
	Exited  Status = "exited"
)

// Transition applies Pause, Resume or Kill to an app. It returns the next status
// and one action for each entry of instances, which maps instance IDs to node
// IDs and may be nil. An operation that the status does not allow is an error
// that leaves the status as it was.
func (s Status) Transition(op Kind, instances map[string]string) (Status, []Action, error) {
	var next Status
	switch from := cmp.Or(s, Running); {
	case op == Pause && from == Running:
		next = Paused
	case op == Resume && from == Paused:
		next = Running
	case op == Kill && (from == Running || from == Paused):
		next = Exited
	case op != Pause && op != Resume && op != Kill:
		return s, nil, fmt.Errorf("%q is not an operation on an app: use pause, resume or kill", op)
	default:
		return s, nil, fmt.Errorf("cannot %s an app whose status is %q", op, from)
	}
	actions := make([]Action, 0, len(instances))
	for id, node := range instances {
		actions = append(actions, Action{Kind: op, Instance: id, Node: node, Reason: "the app's status is " + string(next)})
	}
	sortActions(actions)
	return next, actions, nil
}
