package host

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/storage/logstore"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
)

const (
	followInterval = 100 * time.Millisecond
	// logMessageBytes is about the size of a full message.
	logMessageBytes = 256 << 10
	// These are how long a line waits for others to be written with.
	outputDelay, crashDelay = 5 * time.Second, eventDelay
	// Each failure is stored a second time, with the lines before it, where the function's
	// other output cannot push it out.
	outputSeries, crashSeries = "output", "crashes"
)

// newLog returns what takes the output of one of i's runs. Locked.
func (h *Host) newLog(i *replica) *instance.Log {
	if h.paces[i.Name] == nil {
		maps.DeleteFunc(h.paces, func(name string, _ *process.Pace) bool { return len(h.functions[name]) == 0 })
		h.paces[i.Name] = new(process.Pace)
	}
	output, crashes := series{outputSeries, i.App, i.Name}.String(), series{crashSeries, i.App, i.Name}.String()
	record := func(line process.Line) logstore.Record {
		r := logstore.Record{Time: line.Time, App: i.App, Function: i.Name, Kind: line.Stream, Text: line.Text}
		if i.origin != configured {
			r.Instance = i.id
		}
		return r
	}
	var copying sync.Mutex
	var copied uint64
	log := instance.NewLog(0)
	log.Pace = h.paces[i.Name]
	log.Sink = func(line process.Line) {
		if h.output.Append(output, outputDelay, record(line)); line.Stream != process.NoteStream {
			return
		}
		copying.Lock()
		defer copying.Unlock()
		for _, before := range log.After(copied) {
			if before.Seq <= line.Seq {
				h.output.Append(crashes, crashDelay, record(before))
				copied = before.Seq
			}
		}
	}
	return log
}

// lastOutput returns when an instance last printed a line that is kept, or zero.
func (h *Host) lastOutput(i *replica) time.Time {
	own := series{outputSeries, i.App, i.Name}.String()
	view, left := h.output.View(func(name string) bool { return name == own }, nil), 10_000
	for r := range view.Backward(own, logstore.Span{Since: i.born}) {
		// If its siblings have printed that much since, it has been silent meanwhile.
		if left--; r.Instance == i.id || left == 0 {
			return r.Time
		}
	}
	return time.Time{}
}

// Logs implements HostService.
func (h *Host) Logs(r *hostv1.LogsRequest, stream grpc.ServerStreamingServer[hostv1.LogsResponse]) error {
	kind := outputSeries
	if r.GetCrashes() {
		kind = crashSeries
	}
	wanted := func(name string) bool {
		s := parseSeries(name)
		return s.kind == kind && (r.GetApp() == "" || s.app == r.GetApp()) &&
			(slices.Contains(r.GetFunctions(), s.function) || len(r.GetFunctions()) == 0 && r.GetApp() != "")
	}
	var follows func(string) bool
	if r.GetFollow() {
		follows = wanted
	}
	view, span := h.output.View(wanted, follows), spanOf(r.GetSinceUnixNs(), r.GetUntilUnixNs())
	defer view.Close()
	if err := stream.SendHeader(nil); err != nil {
		return err
	}
	earlier, count := lastLines(stream.Context(), view, span, int(r.GetTail()))
	err := sendLines(stream, earlier, count)
	for err == nil && r.GetFollow() {
		select {
		case <-time.After(followInterval):
		case <-stream.Context().Done():
			return nil
		}
		if news := slices.DeleteFunc(view.News(), func(r logstore.Record) bool { return !span.Holds(r.Time) }); len(news) > 0 {
			err = sendLines(stream, slices.Values(news), 0)
		}
	}
	return err
}

// lastLines returns the last tail lines, oldest first, and any others that are as new as
// the first of them. It counts them, unless tail is negative and so asks for all.
func lastLines(ctx context.Context, view *logstore.View, span logstore.Span, tail int) (_ iter.Seq[logstore.Record], count int) {
	merged := func(read func(string, logstore.Span) iter.Seq[logstore.Record], order func(logstore.Record) time.Time) iter.Seq[logstore.Record] {
		var each []iter.Seq[logstore.Record]
		for _, name := range view.Names() {
			each = append(each, read(name, span))
		}
		return logstore.Merge(each, order)
	}
	forward := func() iter.Seq[logstore.Record] {
		return merged(view.Forward, func(r logstore.Record) time.Time { return r.Time })
	}
	if tail < 0 {
		return forward(), 0
	} else if tail == 0 {
		return logstore.Merge[logstore.Record](nil, nil), 0
	}
	var oldest time.Time
	for r := range merged(view.Backward, func(r logstore.Record) time.Time { return time.Unix(0, -r.Time.UnixNano()) }) {
		if count++; count == 1 || r.Time.Before(oldest) {
			oldest = r.Time
		}
		if count == tail || ctx.Err() != nil {
			break
		}
	}
	if count == tail {
		span.Since, count = oldest, 0
		for range forward() {
			count++
		}
	}
	return forward(), count
}

// sendLines sends one message at least. count is the number of lines, or 0 if it is not needed.
func sendLines(stream grpc.ServerStreamingServer[hostv1.LogsResponse], lines iter.Seq[logstore.Record], count int) error {
	message, size := new(hostv1.LogsResponse), 0
	for r := range lines {
		if size >= logMessageBytes {
			message.More, message.Remaining = true, int64(max(0, count-len(message.Lines)))
			if err := stream.Send(message); err != nil {
				return err
			}
			message, size, count = new(hostv1.LogsResponse), 0, 0
		}
		size += r.Size()
		message.Lines = append(message.Lines, &hostv1.LogLine{
			UnixNs: r.Time.UnixNano(), Function: r.Function, Instance: r.Instance, Stream: r.Kind, Text: validText(r.Text),
		})
	}
	return stream.Send(message)
}
