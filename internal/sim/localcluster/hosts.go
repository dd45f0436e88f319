package localcluster

import (
	"fmt"
	"math/rand/v2"
	"net"
)

// Subnet stands for machines that each have an address of their own, and all use
// the same ports. It is a random /24 of loopback, which Linux serves whole.
type Subnet struct{ prefix string }

// NewSubnet fails on a system where only 127.0.0.1 is loopback.
func NewSubnet() (Subnet, error) {
	s := Subnet{fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(256))}
	return s, bindable(net.JoinHostPort(s.Host(1), "0"))
}

// Host returns an address, for a number from 1 to 254.
func (s Subnet) Host(number int) string { return fmt.Sprint(s.prefix, number) }
