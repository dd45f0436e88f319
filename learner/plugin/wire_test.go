package plugin

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/dunlin-faas/dunlin/proto/dunlin/learner/v1"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// filler gives every field a value of its own, so that a field that is added to
// one of the scheduler's types and not carried comes back changed. Only the
// flag numbered on is set, which tells flags apart.
type filler struct {
	t                *testing.T
	count, flags, on int
}

func (f *filler) fill(v reflect.Value) {
	f.count++
	switch v.Interface().(type) {
	case scheduler.Offer, scheduler.Memo:
		return // these stay on their own side
	}
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			f.fill(v.Field(i))
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 3, 3))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			f.fill(v.Index(i))
		}
	case reflect.Bool:
		v.SetBool(f.flags == f.on)
		f.flags++
	case reflect.Int, reflect.Int64:
		v.SetInt(int64(f.count))
	case reflect.Uint8:
		v.SetUint(uint64(1 + f.count%3))
	case reflect.Uint64:
		v.SetUint(1<<63 + uint64(f.count))
	case reflect.Float64:
		v.SetFloat(float64(f.count) + 0.1)
	case reflect.String:
		v.SetString(strings.Repeat("é", f.count) + strconv.Itoa(f.count))
	default:
		f.t.Fatalf("the test cannot fill a %v", v.Type())
	}
}

// eachFilled calls test once for each flag in T, and once with none set.
func eachFilled[T any](t *testing.T, test func(*T)) {
	for on, flags := 0, 0; on <= flags; on++ {
		f, value := filler{t: t, on: on}, new(T)
		f.fill(reflect.ValueOf(value).Elem())
		flags = f.flags
		test(value)
	}
}

func transmit[M proto.Message](t testing.TB, m M) M {
	t.Helper()
	data, err := proto.Marshal(m)
	received := m.ProtoReflect().New().Interface()
	if err == nil {
		err = proto.Unmarshal(data, received)
	}
	if err != nil {
		t.Fatal(err)
	}
	return received.(M)
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		// JSON shows what lies behind pointers.
		gotJSON, _ := json.Marshal(got)
		wantJSON, _ := json.Marshal(want)
		t.Fatalf("got  %+v\nwant %+v\nas JSON:\n%s\n%s", got, want, gotJSON, wantJSON)
	}
}

func TestEveryFieldCrossesTheWire(t *testing.T) {
	eachFilled(t, func(o *scheduler.Observation) {
		r := reader{types: o.Type + 1}
		o.State = append([]int{o.Type}, slices.Repeat([]int{300, 0}, r.types)...)
		o.Left, o.Local.Load.Openings[1].Due = -o.Left, -time.Second
		o.Local.Load.Openings[0], o.Local.Load.Openings[3] = scheduler.Opening{}, scheduler.Opening{}
		m := transmit(t, batch(nil).request(7, o).message()).GetEvents()[0].GetRequest()
		got, err := r.readRequest(m)
		same(t, []any{m.GetDecisionId(), got, err}, []any{uint64(7), o, nil})
	})
	eachFilled(t, func(o *scheduler.Outcome) {
		r := reader{types: o.Type + 1}
		got, err := r.readOutcome(transmit(t, batch(nil).outcome(o).message()).GetEvents()[0].GetOutcome())
		same(t, []any{got, err}, []any{o, nil})
	})
	eachFilled(t, func(c *scheduler.Choice) {
		c.Action, c.Peer, c.Probes = scheduler.Forward, 1, []int{1, 0}
		m := transmit(t, wireChoice(7, c, []scheduler.Place{{ID: "a"}, {ID: "b"}}))
		got, err := readChoice(m, []string{"a", "b"})
		same(t, []any{m.GetDecisionId(), &got, err}, []any{uint64(7), c, nil})
	})
}

func TestEnumsMatchTheSchedulers(t *testing.T) {
	for enum, name := range map[protoreflect.EnumDescriptor]func(int) string{
		pb.Action(0).Descriptor(): func(i int) string { return scheduler.Action(i).String() },
		pb.Result(0).Descriptor(): func(i int) string { return scheduler.Result(i).String() },
	} {
		for i := range enum.Values().Len() {
			want := "unknown"
			if value := enum.Values().ByNumber(protoreflect.EnumNumber(i + 1)); value != nil {
				_, want, _ = strings.Cut(strings.ToLower(string(value.Name())), "_")
			}
			same(t, name(i), want)
		}
	}
}

func TestInvalidTextDoesNotBreakTheStream(t *testing.T) {
	m := transmit(t, batch(nil).outcome(&scheduler.Outcome{Function: "a\xffb"}).message())
	same(t, m.GetEvents()[0].GetOutcome().GetFunction(), "a?b")
}

func TestInvalidChoicesNameTheirFault(t *testing.T) {
	const local = pb.Action_ACTION_LOCAL
	for cause, m := range map[string]*pb.Choice{
		"action is 0":      {},
		"action is 258":    {Action: 258},
		`peer ""`:          {Action: pb.Action_ACTION_FORWARD},
		`peer "z\n"`:       {Action: pb.Action_ACTION_FORWARD, Peer: "z\n"},
		`probe "z"`:        {Action: local, Probes: []string{"a", "z"}},
		"15 probes":        {Action: local, Probes: slices.Repeat([]string{"a"}, 15)},
		"hold_ns is 1h":    {Action: local, HoldNs: int64(time.Hour)},
		"patience_ns":      {Action: local, PatienceNs: -1},
		"due_ns":           {Action: local, DueNs: math.MaxInt64},
		"weight is NaN":    {Action: local, Weight: math.NaN()},
		"weight is -1":     {Action: local, Weight: -1},
		"fallback is +Inf": {Action: local, Fallback: math.Inf(1)},
		"3 scores":         {Action: local, Scores: []float64{1, 2, 3}},
		"infinite":         {Action: local, Scores: []float64{1, math.Inf(-1)}},
	} {
		if _, err := readChoice(m, []string{"a"}); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %s, got %v", cause, err)
		}
	}
}

func TestAServedChoiceIsBroughtWithinLimits(t *testing.T) {
	wild := scheduler.Choice{
		Action: scheduler.Local, Probes: []int{-1, 0, 0, 5}, Hold: -1, Patience: scheduler.Never,
		Weight: math.NaN(), Fallback: math.Inf(1), Scores: []float64{math.Inf(-1), 1},
	}
	got, err := readChoice(wireChoice(1, &wild, []scheduler.Place{{ID: "a"}}), []string{"a"})
	if err != nil || !math.IsNaN(got.Scores[0]) {
		t.Fatal(got, err)
	}
	got.Scores = nil
	same(t, got, scheduler.Choice{Action: scheduler.Local, Probes: []int{0}, Patience: maxWait, Fallback: maxReward})
}
