package replicated

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// viewOf reads seats such as "a b:away c:learner,behind", the leader's first. The home is a.
func viewOf(seats, outsiders string) view {
	v := view{home: "a", outsiders: strings.Fields(outsiders)}
	for i, text := range strings.Fields(seats) {
		node, traits, _ := strings.Cut(text, ":")
		is := func(trait string) bool { return strings.Contains(traits, trait) }
		answers := !is("away") && !is("overdue") && !is("lost")
		v.seats = append(v.seats, seat{
			id: uint64(i + 1), node: node, voter: !is("learner"), answers: answers, current: answers && !is("behind"),
			overdue: is("overdue"), lost: is("lost"), leaving: is("leaving"), drained: is("drained"),
		})
	}
	return v
}

func TestPlan(t *testing.T) {
	for _, c := range []struct {
		seats, outsiders string
		want             move
		successor        uint64
	}{
		{seats: "a"},
		{seats: "a", outsiders: "b c", want: move{invite: "b"}},
		{seats: "a b:learner"},
		{seats: "a b:learner c:learner,behind"},
		{seats: "a b:learner c:learner", outsiders: "d", want: move{voters: []uint64{1, 2, 3}}},
		{seats: "a b:learner c:learner,away", outsiders: "d", want: move{invite: "d"}},
		{seats: "a b c:away", outsiders: "d"},
		{seats: "a b c:overdue"},
		{seats: "a b c:overdue", outsiders: "d", want: move{invite: "d"}},
		{seats: "a b c:lost", outsiders: "c", want: move{invite: "c"}},
		{seats: "a b c:drained d:learner", want: move{voters: []uint64{1, 2, 4}}},
		{seats: "a b c:learner,drained d", want: move{remove: 3}},
		{seats: "a b c:leaving"},
		{seats: "a b:away c:leaving", want: move{voters: []uint64{1}}},
		{seats: "a b:away c:away"},
		{seats: "a:leaving b:away c", successor: 3},
		{seats: "a:leaving b:leaving c:leaving"},
		{seats: "a:drained b:learner", successor: 2},
		{seats: "a b", want: move{voters: []uint64{1}}},
		{seats: "b c d", outsiders: "e a", want: move{invite: "a"}},
		{seats: "b c a", successor: 3},
		{seats: "b c a:drained"},
	} {
		v := viewOf(c.seats, c.outsiders)
		if got, want := fmt.Sprint(v.plan(), v.successor()), fmt.Sprint(c.want, c.successor); got != want {
			t.Errorf("%q with outsiders %q: got %s, want %s", c.seats, c.outsiders, got, want)
		}
	}
}

func TestPlansEndWithOneVoterOrThree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seats := rapid.SampledFrom([]string{"a", "z"}).Draw(t, "leader")
		for i, voters := 0, rapid.IntRange(0, 2).Draw(t, "voters"); i < voters || i < maxSeats-1 && rapid.Bool().Draw(t, "more"); i++ {
			seats += fmt.Sprintf(" n%d:%s", i, rapid.SampledFrom([]string{"", "away", "overdue", "lost", "leaving", "drained"}).Draw(t, "state"))
			if i >= voters {
				seats += ",learner"
			}
		}
		v := viewOf(seats, rapid.SampledFrom([]string{"", "x", "x y w"}).Draw(t, "outsiders"))
		for step, m := uint64(0), v.plan(); !m.none(); step, m = step+1, v.plan() {
			if m.invite != "" {
				v.outsiders = slices.DeleteFunc(v.outsiders, func(node string) bool { return node == m.invite })
				v.seats = append(v.seats, seat{id: 100 + step, node: m.invite, answers: true, current: true})
			}
			v.seats = slices.DeleteFunc(v.seats, func(s seat) bool { return s.id == m.remove && !s.voter })
			for i, s := range v.seats {
				if m.voters != nil {
					v.seats[i].voter = slices.Contains(m.voters, s.id)
				}
			}
			if step > 20 || len(v.seats) > maxSeats || !v.seats[0].voter {
				t.Fatalf("step %d of %q leads to %+v", step, seats, v.seats)
			}
		}
		if v.voters() != 1 && v.voters() != wantedCopies || len(v.seats) > 5 {
			t.Fatalf("%q ends as %+v", seats, v.seats)
		}
	})
}
