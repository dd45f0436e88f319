//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os/exec"
)

// Box cannot be opened here.
type Box struct{}

func probe() Support {
	return Support{Why: "only Linux has namespaces", Fix: "use Linux, or give the function as an image"}
}

func launch() (*Box, error)                    { return nil, errors.ErrUnsupported }
func Open(Spec) (*Box, error)                  { return nil, errors.ErrUnsupported }
func (*Box) Start(*exec.Cmd) (*Process, error) { return nil, errors.ErrUnsupported }
func (*Box) Ended() bool                       { return true }
func (*Box) Close()                            {}

func (*Box) Dial(context.Context, netip.AddrPort) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}
