package callsim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Connector links a simulated node to a plug-in, whose answers take no
// simulated time.
type Connector func(nodeID string, types []scheduler.TaskType) (*pluginclient.Client, error)

const connectTimeout = 5 * time.Second

// PluginEntrant returns default nodes whose decisions come from the plug-in.
// The nodes have the same IDs in every run, so a plug-in that keeps state for
// each node goes on learning from one run to the next.
func PluginEntrant(ctx context.Context, link pluginclient.Config) (Entrant, error) {
	setting, err := ParseSetting("learn")
	setting.Label = "plug-in"
	connect := func(nodeID string, types []scheduler.TaskType) (*pluginclient.Client, error) {
		link := link
		link.NodeID, link.NodeName, link.Types, link.Lossless = nodeID, nodeID, types, true
		client, err := pluginclient.Dial(link)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		if err := client.WaitConnected(ctx); err != nil {
			_ = client.Close() // Nothing was sent, so nothing was lost.
			return nil, err
		}
		return client, nil
	}
	return Entrant{Setting: setting, Plugin: connect}, err
}

func (n *node) disconnect() error {
	client := n.plugin
	if client == nil {
		return nil
	}
	n.plugin = nil
	return client.Close()
}

func (w *world) restore(n *node) error {
	switch {
	case w.State == nil:
		return nil
	case n.plugin != nil:
		return n.plugin.Import(w.ctx, w.State)
	}
	return learner.Import(n.policy, w.State)
}

func (w *world) export() (state []byte, err error) {
	var busiest *node
	for _, n := range w.nodes {
		if n.alive && (busiest == nil || n.entered > busiest.entered) {
			busiest = n
		}
	}
	switch {
	case busiest == nil:
		err = errors.New("no node is left")
	case busiest.plugin != nil:
		state, err = busiest.plugin.Export(w.ctx)
	default:
		state, err = learner.Export(busiest.policy)
	}
	if err != nil {
		return nil, fmt.Errorf("export: %w", err)
	}
	return state, nil
}
