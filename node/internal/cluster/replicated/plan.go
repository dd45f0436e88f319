package replicated

import (
	"cmp"
	"slices"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

const (
	wantedCopies = adminapi.StoreCopies
	// maxSeats bounds a group's members while some are being replaced.
	maxSeats = 6
)

// seat is a member, as the leader sees it.
type seat struct {
	id    uint64
	node  string
	voter bool
	// current means that it answers and has nearly all of the log. overdue means that it
	// has not been so for a long time, and lost that it never will be again.
	answers, current, overdue, lost bool
	leaving, drained                bool
}

func (s seat) stays() bool { return s.answers && !s.leaving }
func (s seat) ready() bool { return s.current && !s.leaving }

// view is all that the leader decides by.
type view struct {
	home string
	// seats begins with the leader's.
	seats []seat
	// outsiders are the nodes that might take a copy, the best first.
	outsiders []string
	// heir is the member that the leader is handing over to, if any.
	heir uint64
}

// move is one change to the members. At most one field is set.
type move struct {
	invite string
	remove uint64
	voters []uint64
}

func (m move) none() bool { return m.invite == "" && m.remove == 0 && m.voters == nil }

func (v view) count(is func(seat) bool) (n int) {
	for _, s := range v.seats {
		if is(s) {
			n++
		}
	}
	return n
}

func (v view) voters() int { return v.count(func(s seat) bool { return s.voter }) }

// chosen returns who should have the copies. An outsider is a seat with no ID.
func (v view) chosen() []seat {
	const outsider = 3
	alone := v.voters() == 1
	rank := func(s seat) int {
		// A lone voter has no second copy to bide the time with.
		poor, rank := s.overdue || s.drained || alone && s.id != 0 && !s.stays(), 2
		switch {
		case s.node == v.home && !poor:
			return 0
		case s.id == 0:
			return outsider
		case s.voter:
			rank = 1
		}
		if poor {
			rank += outsider
		}
		return rank
	}
	others := slices.DeleteFunc(slices.Clone(v.seats[1:]), func(s seat) bool { return s.lost })
	for _, node := range v.outsiders {
		others = append(others, seat{node: node})
	}
	slices.SortStableFunc(others, func(a, b seat) int { return cmp.Compare(rank(a), rank(b)) })
	return append([]seat{v.seats[0]}, others[:min(len(others), wantedCopies-1)]...)
}

// plan returns the next change. It never takes the leader's own vote; see successor.
func (v view) plan() move {
	self, voters, chosen := v.seats[0], v.voters(), v.chosen()
	if i := slices.IndexFunc(v.seats, func(s seat) bool { return s.id == v.heir }); i >= 0 && v.seats[i].stays() {
		if !v.seats[i].voter && voters == 1 {
			return move{voters: []uint64{self.id, v.heir}}
		}
		return move{}
	}
	// The vote of a node that is leaving can be taken only while it is still here.
	departure := v.count(func(s seat) bool { return s.voter && s.answers && s.leaving }) > 0
	if voters == 2 || voters > 2 && departure && !self.leaving && v.count(func(s seat) bool { return s.voter && s.stays() }) < 2 {
		return move{voters: []uint64{self.id}}
	}
	if self.leaving {
		return move{}
	}
	spare := slices.IndexFunc(v.seats, func(s seat) bool { return !s.voter && !slices.Contains(chosen, s) })
	outsider := slices.IndexFunc(chosen, func(s seat) bool { return s.id == 0 })
	switch {
	// An outsider may refuse, so a sound learner stays until it has accepted.
	case spare >= 0 && (outsider < 0 || v.seats[spare].lost || len(v.seats) >= maxSeats):
		return move{remove: v.seats[spare].id}
	case outsider >= 0:
		return move{invite: chosen[outsider].node}
	}
	newcomer := slices.ContainsFunc(chosen, func(s seat) bool { return !s.voter })
	if len(chosen) == wantedCopies && newcomer && !slices.ContainsFunc(chosen, func(s seat) bool { return !s.voter && !s.ready() }) {
		return move{voters: []uint64{chosen[0].id, chosen[1].id, chosen[2].id}}
	}
	return move{}
}

// successor returns the member that should lead in the leader's place, or 0. The only
// voter can hand over to a learner.
func (v view) successor() uint64 {
	self, alone := v.seats[0], v.voters() == 1
	worth := func(s seat) int {
		switch {
		case s.leaving:
			return 0
		case s.drained:
			return 1
		case s.node != v.home:
			return 2
		}
		return 3
	}
	best := self
	for _, s := range v.seats[1:] {
		if s.current && (s.voter || alone) && worth(s) > worth(best) {
			best = s
		}
	}
	if best == self {
		return 0
	}
	return best.id
}
