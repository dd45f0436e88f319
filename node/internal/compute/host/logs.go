package host

import (
	"maps"
	"time"

	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
)

const (
	followInterval = 100 * time.Millisecond
	// maxLogBytes bounds one message. An app's earlier lines beyond it are left out.
	maxLogBytes = 8 << 20
)

// logOf returns a function's output on this node, which outlives its instances.
// Locked.
func (h *Host) logOf(function string) *instance.Log {
	if h.logs[function] == nil {
		h.logs[function] = instance.NewLog(0)
	}
	return h.logs[function]
}

// ForgetLogs drops the output of functions that have no instance here and are
// not deployed.
func (h *Host) ForgetLogs(deployed func(function string) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.logs, func(name string, _ *instance.Log) bool {
		return !deployed(name) && len(h.functions[name]) == 0
	})
}

// Logs implements HostService.
func (h *Host) Logs(r *hostv1.LogsRequest, stream grpc.ServerStreamingServer[hostv1.LogsResponse]) error {
	seen := map[*instance.Log]uint64{}
	err := stream.Send(h.newLines(r.GetFunctions(), seen, int(r.GetTail())))
	for err == nil && r.GetFollow() {
		select {
		case <-time.After(followInterval):
		case <-stream.Context().Done():
			return nil
		}
		if batch := h.newLines(r.GetFunctions(), seen, -1); len(batch.Lines) > 0 {
			err = stream.Send(batch)
		}
	}
	return err
}

// newLines returns up to tail of each function's lines that have not been seen.
func (h *Host) newLines(functions []string, seen map[*instance.Log]uint64, tail int) *hostv1.LogsResponse {
	batch, size := new(hostv1.LogsResponse), 0
	for _, name := range functions {
		h.mu.Lock()
		log := h.logs[name]
		h.mu.Unlock()
		if log == nil {
			continue
		}
		lines := log.After(seen[log])
		if len(lines) > 0 {
			seen[log] = lines[len(lines)-1].Seq
		}
		if tail >= 0 {
			lines = lines[max(0, len(lines)-tail):]
		}
		for _, line := range lines {
			if size += len(line.Text) + len(name) + 32; size <= maxLogBytes {
				batch.Lines = append(batch.Lines, &hostv1.LogLine{
					UnixNs: line.Time.UnixNano(), Function: name, Stream: line.Stream, Text: validText(line.Text),
				})
			}
		}
	}
	return batch
}
