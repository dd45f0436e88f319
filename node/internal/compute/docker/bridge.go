package docker

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/dunlin-faas/dunlin/node/internal/compute/sandbox"
)

// ownNetwork is a bridge on which containers cannot reach each other. All the nodes of a
// machine share it, since Docker has addresses for only some thirty.
const ownNetwork = "dunlin"

// network returns the one for containers, and makes Dunlin's if it is missing.
func (e *Engine) network(ctx context.Context) (network.Inspect, error) {
	name := e.networkName()
	result, err := e.api().NetworkInspect(ctx, name, client.NetworkInspectOptions{})
	if name != ownNetwork {
		return result.Network, err
	}
	const talk = "com.docker.network.bridge.enable_icc"
	if errdefs.IsNotFound(err) {
		// Of two nodes that make it at once, the bridge's name refuses one.
		_, refused := e.api().NetworkCreate(ctx, name, client.NetworkCreateOptions{
			Driver: "bridge", Options: map[string]string{talk: "false", "com.docker.network.bridge.name": sandbox.Bridge},
		})
		if result, err = e.api().NetworkInspect(ctx, name, client.NetworkInspectOptions{}); err != nil && refused != nil {
			err = fmt.Errorf("making the network %s: %s", name, refused.Error())
		}
	}
	if err == nil && result.Network.Options[talk] != "false" {
		err = fmt.Errorf("the network %s lets containers reach each other: remove or rename it", name)
	}
	return result.Network, err
}

func (e *Engine) networkName() string {
	if e.Isolation == Open {
		return "bridge"
	}
	return ownNetwork
}

// Bridge returns the address at which containers reach this machine, with the
// length of their subnet. It is zero if the machine has no address there, as with
// rootless Docker.
func (e *Engine) Bridge(ctx context.Context) (netip.Prefix, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	bridge, err := e.network(ctx)
	if errdefs.IsNotFound(err) {
		return netip.Prefix{}, nil
	} else if err != nil {
		return netip.Prefix{}, fmt.Errorf("asking Docker: %w", err)
	}
	// Docker leaves out the gateway of a bridge that it has only just made.
	own, err := net.InterfaceAddrs()
	for _, config := range bridge.IPAM.Config {
		for _, address := range own {
			if at, err := netip.ParsePrefix(address.String()); err == nil && at.Masked() == config.Subnet.Masked() {
				return at, nil
			}
		}
	}
	return netip.Prefix{}, err
}
