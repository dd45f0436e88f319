package deploy

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

// Wait follows an accepted change until its app has settled, and returns the app
// as it was last seen. The error is an [*Unfinished] if its release is taken back, if an
// instance of the present revision fails, if the rest cannot be placed, if another
// change replaces this one, or if ctx ends.
func (c Client) Wait(ctx context.Context, change adminapi.Accepted) (adminapi.App, error) {
	w := watch{Client: c, change: change}
	err := poll(ctx, func() (bool, error) {
		var app adminapi.App
		if err := c.Admin.Do(ctx, http.MethodGet, adminapi.Named(adminapi.AppsPath, change.App), nil, &app); err != nil {
			return false, fmt.Errorf("the change was accepted, but cannot be followed: %w", err)
		}
		if app.Version < change.Version || app.Version == change.Version && app.Step < change.Step {
			return false, nil
		}
		return w.see(app)
	}, w.late)
	if back := w.takenBack(); back != nil {
		err = w.explain(ctx, back)
	}
	return w.app, err
}

// watch is what Wait remembers from one look to the next.
type watch struct {
	Client
	change adminapi.Accepted
	// goal is the app when it first showed the change, and app the latest.
	goal, app adminapi.App
	// instances is keyed by node and ID, since a migration has one ID on two nodes.
	instances map[string]adminapi.Instance
	stall     stall
}

func (w *watch) see(app adminapi.App) (settled bool, err error) {
	first := w.instances == nil
	if first {
		w.goal = app
	}
	if app.Waiting != "" && app.Waiting != w.app.Waiting {
		w.notef("waiting: %s", app.Waiting)
	}
	w.noteTrial(app)
	w.app = app
	if err := w.superseded(); err != nil {
		return false, err
	}
	failed := w.track(first)
	switch {
	case app.Settled:
		return true, nil
	case w.takenBack() != nil:
		return w.stall.outlasts(w.patience, !slices.ContainsFunc(app.Functions, underWay)), nil
	case app.Status != "running", app.Trial != nil && !app.Trial.Holding:
		return false, nil
	case len(failed) > 0:
		return false, w.failure(failed)
	}
	var reasons []string
	for _, f := range app.Functions {
		reasons = append(reasons, obstacles(f)...)
	}
	if w.stall.outlasts(w.patience, len(reasons) > 0 && !slices.ContainsFunc(app.Functions, underWay)) {
		return false, w.stuck(reasons)
	}
	return false, nil
}

// superseded looks at the time too, because two nodes that deploy at once give
// their revisions the same number.
func (w *watch) superseded() error {
	var by string
	number, deployed := w.subject(w.app)
	_, wasDeployed := w.subject(w.goal)
	switch app := w.app; {
	case app.Version == w.change.Version && app.Step == w.change.Step:
		return nil
	case !w.change.Trial && w.goal.Trial != nil && app.Revision == w.goal.Trial.Revision:
		return nil // A trial that was under way has passed.
	case number != w.change.Revision && w.change.Trial && app.Trial == nil && app.Revision < w.change.Revision:
		by = fmt.Sprintf("a return to revision %d", number)
	case number != w.change.Revision || !deployed.Equal(wasDeployed):
		by = fmt.Sprintf("another deploy, now revision %d", number)
	case app.Status != w.goal.Status:
		by = "another, and the app is now " + app.Status
	default:
		return nil
	}
	return &Unfinished{
		Summary: fmt.Sprintf("this change to %s was superseded by %s", w.app.Name, by),
		Advice:  fmt.Sprintf("See 'dunlin events %s', and repeat the command if it is still wanted.", w.app.Name),
	}
}

// track notes the instances that have changed, and returns the current ones that
// have failed. One may have been started again since the last look.
func (w *watch) track(first bool) (failed []adminapi.Instance) {
	before := w.instances
	w.instances = map[string]adminapi.Instance{}
	for _, f := range w.app.Functions {
		for _, in := range f.Instances {
			key := in.NodeID + " " + in.ID
			was := before[key]
			w.instances[key] = in
			if in.State != was.State && (in.Current && w.app.Trial == nil || in.Trial || !first) {
				w.notef("%s", w.describe(in, in.State))
			}
			if in.Current && (in.State == "failed" || in.State == "starting" && !first && in.Failures > was.Failures) {
				failed = append(failed, in)
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if _, ok := w.instances[key]; !ok {
			w.notef("%s", w.describe(before[key], "gone"))
		}
	}
	return failed
}

func (w *watch) describe(in adminapi.Instance, state string) string {
	if in.Trial {
		state += " (on trial)"
	} else if !in.Current && w.app.Status != "exited" {
		state += " (outgoing)"
	}
	return fmt.Sprintf("%s on %s: %s", in.Function, in.Node, state)
}

func (w *watch) failure(failed []adminapi.Instance) error {
	name := w.app.Name
	u := &Unfinished{
		Summary: fmt.Sprintf("revision %d of %s has failed", w.app.Revision, name),
		Advice:  fmt.Sprintf("It is started again with growing pauses; see 'dunlin logs %s'. Deploy a fix, or end it with 'dunlin kill %[1]s'.", name),
	}
	for i, in := range failed {
		// The replicas of a function tend to say the same.
		if i > 0 && in.Function == failed[i-1].Function {
			in.Stderr = nil
		}
		u.Details = append(u.Details, DescribeFailure(in)...)
	}
	if len(w.app.Earlier) > 0 {
		u.Advice = fmt.Sprintf("It is started again with growing pauses. Deploy a fix, or undo it with 'dunlin rollback %s'.", name)
	}
	if w.earlierServes() {
		u.Advice = fmt.Sprintf("The update has halted, and the earlier revision keeps serving. Deploy a fix, or undo it with 'dunlin rollback %s'.", name)
	}
	return u
}

// stuck also covers the failed update of a stateful function, which leaves no
// failed instance behind, only a reason.
func (w *watch) stuck(reasons []string) error {
	name := w.app.Name
	u := &Unfinished{
		Summary: fmt.Sprintf("revision %d of %s cannot run in full", w.app.Revision, name), Details: reasons,
		Advice: fmt.Sprintf("The app stays pending and is retried; see 'dunlin apps %s' and 'dunlin nodes'.", name),
	}
	if w.earlierServes() {
		u.Advice = fmt.Sprintf("The app stays pending and is retried, and the earlier revision keeps serving. Deploy a fix, or undo it with 'dunlin rollback %s'.", name)
	}
	return u
}

func (w *watch) earlierServes() bool {
	for _, in := range w.instances {
		if !in.Current && (in.State == "ready" || in.State == "cold") {
			return len(w.app.Earlier) > 0
		}
	}
	return false
}

func (w *watch) late(how string) error {
	u := &Unfinished{
		Summary: fmt.Sprintf("%s waiting for %s", how, w.change.App),
		Advice:  fmt.Sprintf("The change stands, and the cluster goes on with it; see 'dunlin apps %s'.", w.change.App),
	}
	if w.app.Trial != nil {
		u.Details = append(u.Details, fmt.Sprintf("revision %d is still on trial", w.app.Trial.Revision))
	}
	if w.app.Waiting != "" {
		u.Details = append(u.Details, w.app.Waiting)
	}
	for _, f := range w.app.Functions {
		for _, in := range f.Instances {
			if in.State != "ready" || !in.Current {
				u.Details = append(u.Details, w.describe(in, in.State))
			}
		}
		for _, p := range f.Pending {
			u.Details = append(u.Details, DescribePending(p))
		}
	}
	return u
}
