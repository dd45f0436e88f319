package peerlink

import (
	"encoding/base64"
	"math"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/peerv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/tenant"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// header is a message as it travels. Fuzzing that text would mostly break its base64.
var header = base64.RawStdEncoding.EncodeToString

func addHeader(f *testing.F, text string) {
	data, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(data)
}

func between(v, most float64) bool { return v >= 0 && v <= most }

func soundNews(n *scheduler.News) bool {
	return n.Slots >= 1 && max(n.Slots, n.Running, n.Queued) <= maxCount && between(n.Busy, 1) && between(n.Failing, 1) &&
		between(n.Price, maxNumber) && min(n.Backlog, n.Turnover, n.IdleFor) >= 0 && max(n.Backlog, n.Turnover, n.IdleFor) <= maxSpan &&
		len(n.Runs) <= maxRuns && !slices.ContainsFunc(n.Runs, func(r scheduler.RunTime) bool { return r.Mean < 0 || !between(r.Spread, maxSpread) })
}

func FuzzOffer(f *testing.F) {
	for _, weight := range []float64{1, -1, math.NaN(), math.Inf(1)} {
		o := fullOffer()
		o.Weight = weight
		addHeader(f, o.Encode())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var o, again Offer
		if o.Decode(header(data)) != nil {
			return
		}
		if !soundNews(&o.News) || !between(o.Weight, maxNumber) || !between(o.Fallback, maxNumber) || o.Type < 0 ||
			min(o.Deadline, o.Patience, o.Timeout, o.TimeoutLeft) < 0 || o.Left.Abs() > maxSpan || o.Tenant != "" && !tenant.Valid(o.Tenant) {
			t.Fatalf("%+v is unsound", o)
		}
		if err := again.Decode(o.Encode()); err != nil || again.Offer != o.Offer || again.Encode() != o.Encode() {
			t.Fatalf("%+v comes back as %+v, %v", o, again, err)
		}
	})
}

func FuzzReply(f *testing.F) {
	for _, price := range []float64{1, -1, math.NaN(), math.Inf(1)} {
		r := Reply{Refused: true, Held: math.MaxInt64, News: fullNews()}
		r.News.Price = price
		addHeader(f, r.Encode())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var r, again Reply
		if r.Decode(header(data)) != nil {
			return
		}
		if err := again.Decode(r.Encode()); err != nil || !soundNews(&r.News) || r.Held < 0 || r.Held > maxSpan || again.Encode() != r.Encode() {
			t.Fatalf("%+v is unsound, or comes back as %+v, %v", r, again, err)
		}
	})
}

func FuzzFunctionList(f *testing.F) {
	for _, function := range []Function{{Name: "work", Timeout: 1, SLA: 2, Idempotent: true, Standby: Coming}, {Name: "a/b", Timeout: 1}, {Name: "a", Timeout: -1}} {
		data, _ := proto.Marshal(&peerv1.ListFunctionsResponse{Functions: functionsToWire([]Function{function})}) // It is valid.
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var m peerv1.ListFunctionsResponse
		if proto.Unmarshal(data, &m) != nil {
			return
		}
		list, err := functionsFromWire(m.GetFunctions())
		if err != nil {
			return
		}
		again, err := functionsFromWire(functionsToWire(list))
		unusable := func(f Function) bool { return !config.ValidFunctionName(f.Name) || f.Timeout <= 0 || f.SLA < 0 }
		if err != nil || !slices.Equal(list, again) || slices.ContainsFunc(list, unusable) {
			t.Fatalf("%+v is unusable, or comes back as %+v, %v", list, again, err)
		}
	})
}
