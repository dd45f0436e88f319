package docker

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
)

// Bridge returns the address at which containers reach this machine, with the
// length of their subnet. It is zero if the machine has no address there, as with
// rootless Docker.
func (e *Engine) Bridge(ctx context.Context) (netip.Prefix, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result, err := e.api().NetworkInspect(ctx, "bridge", client.NetworkInspectOptions{})
	if errdefs.IsNotFound(err) {
		return netip.Prefix{}, nil
	} else if err != nil {
		return netip.Prefix{}, fmt.Errorf("asking Docker: %w", err)
	}
	// Docker leaves out the gateway of a bridge that it has only just made.
	own, err := net.InterfaceAddrs()
	for _, config := range result.Network.IPAM.Config {
		for _, address := range own {
			if at, err := netip.ParsePrefix(address.String()); err == nil && at.Masked() == config.Subnet.Masked() {
				return at, nil
			}
		}
	}
	return netip.Prefix{}, err
}
