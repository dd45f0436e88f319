package async

// owner is a tenant with one of its functions, or one of its callback hosts.
type owner struct{ tenant, name string }

type usage struct {
	calls int
	bytes int64
}

func (u usage) plus(v usage) usage { return usage{u.calls + v.calls, u.bytes + v.bytes} }

// maxOvershoot is how many times its limit a ledger may be over, before no owner has space.
const maxOvershoot = 8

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

// hasSpace is fits for bytes alone, where the size of what is to come is not known. Since
// others may have overshot the limit, an owner that has little may go on.
func (l *ledger) hasSpace(o owner) bool {
	free, own := l.limit.bytes-l.total.bytes, l.owners[o].bytes
	return own/int64(l.greed) <= free && l.tenants[o.tenant].bytes/int64(2*l.greed) <= free ||
		own <= l.limit.bytes/64 && -free/maxOvershoot < l.limit.bytes
}

func (l *ledger) tooMany() bool { return l.total.calls > l.limit.calls }

// greediest returns the largest owner of the largest tenant: by calls if there are too
// many, and else by bytes.
func (l *ledger) greediest() (worst owner) {
	size := func(u usage) int64 { return u.bytes }
	if l.tooMany() {
		size = func(u usage) int64 { return int64(u.calls) }
	}
	for o, u := range l.owners {
		lead := size(l.tenants[o.tenant]) - size(l.tenants[worst.tenant])
		if lead > 0 || lead == 0 && size(u) > size(l.owners[worst]) {
			worst = o
		}
	}
	return worst
}
