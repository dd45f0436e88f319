//go:build !linux

package docker

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
)

func seal(*os.File, uint16) error { return errors.ErrUnsupported }

func dialInside(context.Context, *os.File, netip.AddrPort) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}
