package peerlink

import (
	"encoding/base64"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/proto/peerv1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// fullNews sets every field, to numbers that a float32 holds exactly.
func fullNews() scheduler.News {
	n := scheduler.News{
		Load: scheduler.Load{
			Slots: 4, Running: 4, Queued: 2, Full: true, Busy: 0.75, Price: 1.5, Backlog: time.Second, Turnover: time.Millisecond,
		},
		Closed: true, Failing: 0.25,
		Runs: []scheduler.RunTime{{Mean: time.Second, Spread: 0.5, Stale: true}, {}},
	}
	for i := range n.Openings {
		n.Openings[i] = scheduler.Opening{In: time.Duration(i + 1), Doubt: 7, Claimed: true, Due: -9}
	}
	return n
}

func fullOffer() Offer {
	return Offer{
		Offer: scheduler.Offer{
			Type: 3, Deadline: time.Second, Left: -time.Millisecond, Patience: time.Minute,
			Weight: 2, Fallback: 0.5, Late: true, RejectLate: true,
		},
		Timeout: time.Hour, TimeoutLeft: time.Minute, News: fullNews(),
	}
}

func TestRoundTripLeavesNothingOfTheLastMessage(t *testing.T) {
	idle := scheduler.News{Load: scheduler.Load{Slots: 64}, Runs: []scheduler.RunTime{}}
	var offer Offer
	for _, want := range []Offer{fullOffer(), {News: idle}} {
		if err := offer.Decode(want.Encode()); err != nil || !reflect.DeepEqual(offer, want) {
			t.Errorf("got %+v, %v; want %+v", offer, err, want)
		}
	}
	var reply Reply
	for _, want := range []Reply{{Refused: true, InstanceFailed: true, Held: time.Second, News: fullNews()}, {News: idle}} {
		if err := reply.Decode(want.Encode()); err != nil || !reflect.DeepEqual(reply, want) {
			t.Errorf("got %+v, %v; want %+v", reply, err, want)
		}
	}
}

func TestUnsoundNumbersAreRefused(t *testing.T) {
	check := func(name string, value any, o Offer) {
		t.Helper()
		if new(Offer).Decode(o.Encode()) == nil {
			t.Errorf("%s of %v was accepted", name, value)
		}
	}
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), -0.5, 1e30} {
		for _, name := range []string{"weight", "fallback", "busy", "price", "failing", "spread"} {
			o := fullOffer()
			*map[string]*float64{
				"weight": &o.Weight, "fallback": &o.Fallback, "busy": &o.News.Busy, "price": &o.News.Price,
				"failing": &o.News.Failing, "spread": &o.News.Runs[0].Spread,
			}[name] = bad
			check(name, bad, o)
		}
	}
	for _, bad := range []int{-1, maxCount + 1} {
		for _, name := range []string{"type", "slots", "running", "queued"} {
			o := fullOffer()
			*map[string]*int{"type": &o.Type, "slots": &o.News.Slots, "running": &o.News.Running, "queued": &o.News.Queued}[name] = bad
			check(name, bad, o)
		}
	}
	for name, spoil := range map[string]func(*Offer){
		"deadline": func(o *Offer) { o.Deadline = -1 }, "patience": func(o *Offer) { o.Patience = -1 },
		"timeout": func(o *Offer) { o.Timeout = -1 }, "timeout left": func(o *Offer) { o.TimeoutLeft = -1 },
		"backlog": func(o *Offer) { o.News.Backlog = -1 }, "turnover": func(o *Offer) { o.News.Turnover = -1 },
		"opening": func(o *Offer) { o.News.Openings[0].In = -1 }, "run time": func(o *Offer) { o.News.Runs[0].Mean = -1 },
		"busy": func(o *Offer) { o.News.Busy = 1.5 }, "failing": func(o *Offer) { o.News.Failing = 1.5 },
		"slots": func(o *Offer) { o.News.Slots = 0 },
	} {
		o := fullOffer()
		spoil(&o)
		check(name, "just out of range", o)
	}
}

func TestVastValuesAreBounded(t *testing.T) {
	sent := fullOffer()
	sent.Timeout, sent.Left = math.MaxInt64, math.MinInt64
	sent.News.Runs = make([]scheduler.RunTime, 2*maxRuns)
	var got Offer
	if err := got.Decode(sent.Encode()); err != nil || got.Timeout != maxSpan || got.Left != -maxSpan || len(got.News.Runs) != maxRuns {
		t.Errorf("got timeout %v, left %v, %d run times and error %v", got.Timeout, got.Left, len(got.News.Runs), err)
	}
}

// Mistaking a refusal for an answer would fail a call, and the reverse would run
// it twice.
func TestRefusalIsReadDespiteBadNews(t *testing.T) {
	sent := Reply{Refused: true, News: fullNews()}
	sent.News.Price = math.NaN()
	var got Reply
	if err := got.Decode(sent.Encode()); err == nil || !got.Refused {
		t.Errorf("got refused=%t and error %v", got.Refused, err)
	}
	for _, text := range []string{"", "not base64!", "////"} {
		got.Refused = true
		if err := got.Decode(text); err == nil || got.Refused {
			t.Errorf("%q: got refused=%t and error %v", text, got.Refused, err)
		}
	}
}

func TestDamagedOffersAreRefusedOrSound(t *testing.T) {
	whole := fullOffer()
	data, err := base64.RawStdEncoding.DecodeString(whole.Encode())
	if err != nil {
		t.Fatal(err)
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		damaged := slices.Clone(data)
		damaged[rng.IntN(len(damaged))] = byte(rng.Uint32())
		var o Offer
		if o.Decode(base64.RawStdEncoding.EncodeToString(damaged)) != nil {
			continue
		}
		sum := o.Weight + o.Fallback + o.News.Price + o.News.Busy + o.News.Failing
		if !(sum >= 0) || math.IsInf(sum, 0) || o.News.Slots < 1 || o.Type < 0 || o.Deadline < 0 {
			t.Fatalf("accepted %+v", o)
		}
	}
}

func TestFunctionLists(t *testing.T) {
	want := []Function{{Name: "a", Timeout: time.Second, SLA: time.Millisecond, Idempotent: true}, {Name: "b", Timeout: time.Hour}}
	if got, err := functionsFromWire(functionsToWire(want)); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	changed := slices.Clone(want)
	if changed[1].Idempotent = true; Digest(changed) == Digest(want) {
		t.Error("the digest misses a change")
	}
	for name, list := range map[string][]*peerv1.Function{
		"a bad name":     {{Name: "a/b", TimeoutNs: 1}},
		"no timeout":     {{Name: "a"}},
		"a negative SLA": {{Name: "a", TimeoutNs: 1, SlaNs: -1}},
		"too many":       slices.Repeat([]*peerv1.Function{{Name: "a", TimeoutNs: 1}}, maxFunctions+1),
	} {
		if _, err := functionsFromWire(list); err == nil {
			t.Errorf("a list with %s was accepted", name)
		}
	}
}
