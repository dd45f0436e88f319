package p2pfaas

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/discovery"
)

const (
	// noAction is the number of a peer that has none, and of a decision not made.
	noAction = -1
	// Action firstPeer+i forwards to the peer at position i of the roster.
	firstPeer  = 3
	maxActions = 1024
)

// fixedActions are the learner's names for actions 0 to 2.
var fixedActions = []string{"reject", "local", "probe"}

// roster numbers the peers, by their IDs. It only grows, so that an action keeps
// its meaning while peers come and go.
type roster []string

// numberOf takes the learner's name of an action.
func (r roster) numberOf(action string) int {
	if i := slices.Index(fixedActions, action); i >= 0 {
		return i
	}
	if i := slices.Index(r, action); i >= 0 {
		return firstPeer + i
	}
	return noAction
}

// nameOf also names the actions that no peer has yet, as no ID could be named.
func (r roster) nameOf(number int) string {
	switch {
	case number < firstPeer:
		return fixedActions[number]
	case number-firstPeer < len(r):
		return r[number-firstPeer]
	}
	return "#" + strconv.Itoa(number)
}

// with returns the roster with the newcomers at its end, in order of address.
func (r roster) with(peers []discovery.Member) roster {
	newcomers := slices.DeleteFunc(slices.Clone(peers), func(m discovery.Member) bool { return slices.Contains(r, m.ID) })
	slices.SortFunc(newcomers, func(a, b discovery.Member) int {
		return cmp.Or(strings.Compare(addressOf(a), addressOf(b)), strings.Compare(a.Name, b.Name), strings.Compare(a.ID, b.ID))
	})
	r = slices.Clip(r)
	for _, m := range newcomers {
		r = append(r, m.ID)
	}
	return r
}
