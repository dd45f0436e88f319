package socket

import "net"

// ListenEverywhere listens on the port at every address, of IPv6 at least. Listen
// takes "[::]" for 0.0.0.0 on a machine whose loopback has no IPv4.
func ListenEverywhere(port int) (net.Listener, error) {
	inner, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv6unspecified, Port: port})
	if err != nil {
		return nil, err
	}
	return listener{inner}, nil
}
