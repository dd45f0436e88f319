package pluginwire

import (
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// BenchmarkCall writes and reads one call's request and outcome, over 64 sample
// calls. The generated code is flattered: its messages are built beforehand, and
// nothing is checked or converted to the scheduler's types.
func BenchmarkCall(b *testing.B) {
	const calls = 64
	var (
		observations [calls]*scheduler.Observation
		outcomes     [calls]*scheduler.Outcome
		messages     [calls]*pb.SessionRequest
	)
	for i := range uint64(calls) {
		observations[i] = SampleObservation(i)
		outcomes[i] = SampleOutcome(i, observations[i], scheduler.Choice{Action: scheduler.Forward})
		messages[i] = transmit(b, Batch(nil).Request(i, observations[i]).Outcome(outcomes[i]).Message())
	}
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	b.Run("direct", func(b *testing.B) {
		b.ReportAllocs()
		var batch Batch
		r := Reader{Types: len(SampleTypes)}
		for i := 0; b.Loop(); i = (i + 1) % calls {
			batch = batch[:0].Request(uint64(i), observations[i]).Outcome(outcomes[i])
			must(batch.Each(
				func(data []byte) { _, _, err := r.Request(data); must(err) },
				func(data []byte) { _, err := r.Outcome(data); must(err) }))
		}
	})
	b.Run("generated", func(b *testing.B) {
		b.ReportAllocs()
		var data []byte
		for i := 0; b.Loop(); i = (i + 1) % calls {
			var err error
			data, err = proto.MarshalOptions{}.MarshalAppend(data[:0], messages[i])
			must(err)
			must(proto.Unmarshal(data, new(pb.SessionRequest)))
		}
	})
}
