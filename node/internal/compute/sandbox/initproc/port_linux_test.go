package initproc

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// A node uses only one of the two ways, by its kernel and user. Here loopback stands for the bridge.
func TestShunningASubnet(t *testing.T) {
	listener := must.Get(net.Listen("tcp4", "127.0.0.1:0"))
	defer listener.Close()
	for name, signed := range map[string]bool{"filtered": false, "signed": true} {
		t.Run(name, func(t *testing.T) {
			dial := func(bridge string, patience time.Duration) error {
				dialer := net.Dialer{Timeout: patience, Control: func(_, _ string, raw syscall.RawConn) error {
					return raw.Control(func(socket uintptr) {
						err := (&Plan{Signed: signed, Bridge: bridge, Key: Key{1}}).shunContainers(int(socket))
						if errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.ENOPROTOOPT) {
							t.Skip("this kernel does not offer this user that way:", err)
						} else if !errors.Is(err, errProceed) {
							must.Succeed(t, err)
						}
					})
				}}
				conn, err := dialer.Dial("tcp4", listener.Addr().String())
				if err != nil {
					return err
				}
				return conn.Close()
			}
			must.Succeed(t, dial("absent", time.Minute))
			if dial("lo", 200*time.Millisecond) == nil {
				t.Error("it connected")
			}
		})
	}
}
