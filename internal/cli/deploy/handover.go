package deploy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
)

// WaitHandedOver follows a drain until the store can do without the node, as far as
// other nodes can take its part. The error is an [*Unfinished] if ctx ends.
func (c Client) WaitHandedOver(ctx context.Context, node adminapi.Node) error {
	var reasons []string
	return poll(ctx, func() (bool, error) {
		var nodes []adminapi.Node
		var store adminapi.Store
		if err := c.Admin.Do(ctx, http.MethodGet, adminapi.NodesPath, nil, &nodes); err != nil {
			return false, err
		}
		err := c.Admin.Do(ctx, http.MethodGet, adminapi.StorePath, nil, &store)
		if fault, ok := errors.AsType[*httperr.Error](err); ok && fault.Slug == httperr.NotFound {
			return true, nil // The node that is asked is of the first release.
		} else if err != nil {
			return false, err
		}
		// A node that the store has no answer from takes no copy.
		others := len(slices.DeleteFunc(nodes, func(n adminapi.Node) bool { return n.Draining || n.ID == node.ID })) - len(store.Failures)
		if reasons = stillNeeded(node.ID, others, store.Groups); others <= 0 && len(reasons) > 0 {
			c.notef("%s keeps its part of the store, since no other node can take it; see 'dunlin store'", node.Name)
			return true, nil
		}
		return len(reasons) == 0, nil
	}, func(how string) error {
		return &Unfinished{
			Summary: fmt.Sprintf("%s waiting for %s to hand over its part of the store", how, node.Name), Details: reasons,
			Advice: "It goes on, once the calls that it runs have ended; see 'dunlin store'.",
		}
	})
}

// stillNeeded describes the groups that a node leads, or that lack copies on the other nodes.
func stillNeeded(nodeID string, others int, groups []adminapi.StoreGroup) (reasons []string) {
	for _, g := range groups {
		if slices.Contains(g.CopyIDs, nodeID) && (g.LeaderID == nodeID || g.LeaderID == "" || len(g.CopyIDs)-1 < min(others, adminapi.StoreCopies)) {
			reasons = append(reasons, fmt.Sprintf("%s of %s is %s, with %d copies elsewhere", g.Kind, g.Home, g.State, len(g.CopyIDs)-1))
		}
	}
	return reasons
}
