package deploy

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

// WaitEmpty follows a drain until the node, given by name or ID, has no instances,
// and returns it as it was last seen. The error is an [*Unfinished] if those that
// remain cannot move, or if ctx ends.
func (c Client) WaitEmpty(ctx context.Context, name string) (node adminapi.Node, err error) {
	var (
		stall   stall
		reasons []string
		left    int
	)
	advice := fmt.Sprintf("The node takes nothing new, and its instances keep running until they can move; 'dunlin drain %s --undo' ends that.", name)
	err = poll(ctx, func() (bool, error) {
		latest, err := c.node(ctx, name)
		if err != nil {
			return false, err
		}
		if node = latest; node.Error != "" {
			reasons = []string{"it does not answer: " + node.Error}
			return false, nil
		}
		if len(node.Instances) == 0 {
			return true, nil
		}
		if len(node.Instances) != left {
			left = len(node.Instances)
			c.notef("%s: %d left to move", node.Name, left)
		}
		var apps []adminapi.App
		if err := c.Admin.Do(ctx, http.MethodGet, adminapi.AppsPath, nil, &apps); err != nil {
			return false, err
		}
		var moving bool
		if reasons, moving = whyLeft(node.ID, apps); stall.outlasts(c.patience, len(reasons) > 0 && !moving) {
			return false, &Unfinished{Summary: node.Name + " cannot be emptied", Details: reasons, Advice: advice}
		}
		return false, nil
	}, func(how string) error {
		return &Unfinished{Summary: fmt.Sprintf("%s waiting for %s to empty", how, name), Details: reasons, Advice: advice}
	})
	return node, err
}

func (c Client) node(ctx context.Context, name string) (adminapi.Node, error) {
	var nodes []adminapi.Node
	if err := c.Admin.Do(ctx, http.MethodGet, adminapi.NodesPath, nil, &nodes); err != nil {
		return adminapi.Node{}, fmt.Errorf("the drain was accepted, but cannot be followed: %w", err)
	}
	i := slices.IndexFunc(nodes, func(n adminapi.Node) bool { return n.ID == name })
	if i < 0 {
		i = slices.IndexFunc(nodes, func(n adminapi.Node) bool { return n.Name == name })
	}
	if i < 0 {
		return adminapi.Node{}, fmt.Errorf("the node %q is no longer in the cluster; see 'dunlin nodes'", name)
	}
	return nodes[i], nil
}

// whyLeft returns what keeps instances on a node, and whether any is on its way.
func whyLeft(nodeID string, apps []adminapi.App) (reasons []string, moving bool) {
	for _, app := range apps {
		for _, f := range app.Functions {
			if !slices.ContainsFunc(f.Instances, func(in adminapi.Instance) bool { return in.NodeID == nodeID }) {
				continue
			}
			own := obstacles(f)
			if app.Status == "paused" {
				own = append(own, fmt.Sprintf("%s: a paused app does not move; run 'dunlin resume %s'", f.Name, app.Name))
			}
			for _, in := range f.Instances {
				if in.State == "failed" && in.Current && in.NodeID != nodeID {
					own = append(own, DescribeFailure(in)...)
				}
			}
			reasons, moving = append(reasons, own...), moving || len(own) == 0 || underWay(f)
		}
	}
	return reasons, moving
}
