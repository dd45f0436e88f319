package plugin

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/dunlin-faas/dunlin/internal/plugin/pluginclient"
	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

func serveLocalPolicy(t *testing.T) (address string) {
	address, _ = serve(t, Config{MaxNodes: 2, New: func() (scheduler.Policy, error) { return scheduler.LocalPolicy{}, nil }})
	return address
}

func TestIdleConnectionsKeepNoNodeOut(t *testing.T) {
	// After this greeting gRPC would keep a connection for ever.
	const greeting = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	address := serveLocalPolicy(t)
	first := connect(t, pluginclient.Config{Address: address, NodeID: "first"})
	var idle []net.Conn
	for range 60 {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, greeting) // It may have made way already.
		idle = append(idle, conn)
	}
	ask(t, connect(t, pluginclient.Config{Address: address, NodeID: "second"}), 1)
	if ask(t, first, 1); first.Status().LastError != "" {
		t.Errorf("a node's session was disturbed: %s", first.Status().LastError)
	}
	_ = idle[0].SetDeadline(time.Now().Add(ample))
	if _, err := io.Copy(io.Discard, idle[0]); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the oldest idle connection is still open")
	}
}

func TestHugeHeadersAreRefused(t *testing.T) {
	service := pb.NewPolicyServiceClient(dialPlain(t, serveLocalPolicy(t)))
	_, err := service.Export(t.Context(), new(pb.ExportRequest))
	wantError(t, err, "keeps no state")
	_, err = service.Export(metadata.AppendToOutgoingContext(t.Context(), "filler", strings.Repeat("x", maxHeaders)), new(pb.ExportRequest))
	wantError(t, err, "header list size")
}
