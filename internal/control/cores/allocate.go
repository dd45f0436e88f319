package cores

import (
	"cmp"
	"slices"
)

// Allocate shares a node's budget among its loops. Resting ones keep their
// minimum outside the budget, since they use none of it. The quotas of the others
// add up to the budget at most, unless their minimums alone exceed it: then each
// gets its minimum, and the result is false.
func Allocate(budget Tenths, loops []*Loop) (fits bool) {
	var awake []*Loop
	var wants, mins []Tenths
	for _, l := range loops {
		if l.share = l.goal.clamp(0); !l.resting {
			awake, wants, mins = append(awake, l), append(wants, l.want()), append(mins, l.share)
		}
		l.quota = l.share
	}
	shares, fits := divide(budget, wants, mins)
	spare, extras := budget-sum(shares), make([]Tenths, len(awake))
	for i, l := range awake {
		l.share, extras[i] = shares[i], max(0, l.wish()-shares[i])
	}
	extras, _ = divide(max(spare, 0), extras, make([]Tenths, len(awake)))
	for i, l := range awake {
		l.quota = l.share + extras[i]
	}
	for _, l := range loops {
		// A loop that got all it wanted could have what is spare, or else claim an equal part.
		switch {
		case l.resting:
			l.limit = l.goal.clamp(max(spare, budget/Tenths(len(awake)+1)))
		case l.share < l.want():
			l.limit = l.quota
		default:
			l.limit = l.goal.clamp(max(l.share+spare, budget/Tenths(len(awake))))
		}
	}
	return fits
}

func sum(amounts []Tenths) (total Tenths) {
	for _, t := range amounts {
		total += t
	}
	return total
}

// divide grants the wants if they fit, and otherwise shares the budget in
// proportion to them, with none below its minimum.
func divide(budget Tenths, wants, mins []Tenths) (shares []Tenths, fits bool) {
	switch {
	case sum(wants) <= budget:
		return wants, true
	case sum(mins) >= budget:
		return mins, sum(mins) == budget
	}
	shares = slices.Clone(mins)
	open := make([]int, len(wants))
	for i := range open {
		open[i] = i
	}
	total := int64(sum(wants))
	// exact is a share times total, in 64 bits on any machine.
	exact := func(i int) int64 { return int64(budget) * int64(wants[i]) }
	for before := 0; len(open) != before; {
		before = len(open)
		left, wanted := budget, total
		open = slices.DeleteFunc(open, func(i int) bool {
			pinned := exact(i) < int64(mins[i])*total
			if pinned {
				left, wanted = left-mins[i], wanted-int64(wants[i])
			}
			return pinned
		})
		budget, total = left, wanted
	}
	left := budget
	for _, i := range open {
		shares[i] = Tenths(exact(i) / total)
		left -= shares[i]
	}
	slices.SortStableFunc(open, func(a, b int) int { return cmp.Compare(exact(b)%total, exact(a)%total) })
	for _, i := range open[:left] {
		shares[i]++
	}
	return shares, true
}
