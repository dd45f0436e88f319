package async

// owner is a tenant with one of its functions, or one of its callback hosts.
type owner struct{ tenant, name string }

type usage struct {
	calls int
	bytes int64
}

func (u usage) plus(v usage) usage { return usage{u.calls + v.calls, u.bytes + v.bytes} }

// An owner alone may have four fifths of the store, and half of the deliveries.
const storeGreed, poolGreed = 4, 1

// ledger shares out something bounded, by the dynamic thresholds of Choudhury and
// Hahne: an owner gets more only while it has less than greed times what is free,
// and a tenant twice that. Room is thereby left for those who have little.
type ledger struct {
	limit, total usage
	greed        int
	tenants      map[string]usage
	owners       map[owner]usage
}

func newLedger(limit usage, greed int) *ledger {
	return &ledger{limit: limit, greed: greed, tenants: map[string]usage{}, owners: map[owner]usage{}}
}

// fits reports whether o may add one call of that size.
func (l *ledger) fits(o owner, bytes int64) bool {
	free := usage{l.limit.calls - l.total.calls, l.limit.bytes - l.total.bytes - bytes}
	within := func(u usage, times int) bool {
		return u.calls < times*free.calls && u.bytes/int64(times) <= free.bytes
	}
	return within(l.owners[o], l.greed) && within(l.tenants[o.tenant], 2*l.greed)
}

// add counts a call of that size in, with sign 1, or out, with -1.
func (l *ledger) add(o owner, bytes int64, sign int) {
	change := usage{sign, int64(sign) * bytes}
	l.total = l.total.plus(change)
	adjust(l.tenants, o.tenant, change)
	adjust(l.owners, o, change)
}

func adjust[K comparable](all map[K]usage, key K, change usage) {
	if all[key] = all[key].plus(change); all[key].calls == 0 {
		delete(all, key)
	}
}

// greediest returns the largest owner of the largest tenant, if the ledger is
// over its limit.
func (l *ledger) greediest() (worst owner, over bool) {
	size := func(u usage) int64 { return u.bytes }
	if l.total.calls > l.limit.calls {
		size = func(u usage) int64 { return int64(u.calls) }
	} else if l.total.bytes <= l.limit.bytes {
		return worst, false
	}
	for o, u := range l.owners {
		lead := size(l.tenants[o.tenant]) - size(l.tenants[worst.tenant])
		if !over || lead > 0 || lead == 0 && size(u) > size(l.owners[worst]) {
			worst, over = o, true
		}
	}
	return worst, over
}
