package instance

import (
	"context"
	"fmt"
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/control/liveness"
)

// Suspended reports whether the instance has been stopped from outside, as by SIGSTOP or
// docker pause. It means nothing while the instance is paused.
func (i *Instance) Suspended(ctx context.Context) bool {
	workload, tells := i.workload.(interface{ Suspended(context.Context) bool })
	return tells && workload.Suspended(ctx)
}

// Probe checks that a server that was ready still is, and waits for as long as ctx lets
// it. A path must answer 2xx, or 429 for a server that is merely full.
func (s State) Probe(ctx context.Context, path string) error {
	if path == "" {
		return s.knock(ctx)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+path, nil)
	if err != nil {
		return err
	}
	reply, err := s.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET %s failed: %w", path, err)
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 && reply.StatusCode != http.StatusTooManyRequests {
		return fmt.Errorf("GET %s %w %d", path, liveness.ErrAnswered, reply.StatusCode)
	}
	return nil
}

// knock opens a connection, sends nothing, and waits for the server to close it. That
// shows it at work, where any request might run a handler.
func (s State) knock(ctx context.Context) error {
	if s.dial == nil {
		return nil
	}
	conn, err := s.dial(ctx)
	if err != nil {
		return fmt.Errorf("it takes no connection: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if half, ok := conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_, _ = conn.Read(make([]byte, 1)) // A close, a reset and a complaint all come from the server.
	}
	return ctx.Err()
}
