package node

import (
	"io"
	"net"
	"net/netip"
	"testing"
	"time"
)

func TestOnlyItsSubnetReachesTheInnerGateway(t *testing.T) {
	for subnet, want := range map[string]string{"127.0.0.1/8": "in", "172.17.0.1/16": ""} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		go func() {
			if conn, err := (subnetListener{listener, netip.MustParsePrefix(subnet)}).Accept(); err == nil {
				_, _ = io.WriteString(conn, "in") // The client checks it.
				conn.Close()
			}
		}()
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Minute)) // The read has any error too.
		if got, err := io.ReadAll(conn); string(got) != want || err != nil {
			t.Errorf("a client on loopback got %q, %v from a listener for %s", got, err, subnet)
		}
	}
}
