package proxy

import "time"

const (
	// probation is how long a connection must outlive its reply before the first
	// reuse, since some servers close after each reply without saying so.
	probation = 2 * time.Millisecond
	// minLearned keeps a busy pool's connections in use whatever was learned. It
	// is under probation, so a server that never allows reuse gets none.
	minLearned = probation / 2
	// relaxEvery is how often a learned limit doubles.
	relaxEvery = 10 * time.Second
	// maxIdleForStream applies to bodies that cannot be sent a second time.
	maxIdleForStream = 50 * time.Millisecond
)

// reuseLimit decides how long a connection may have been idle and still be used.
// A request that crosses the upstream's close cannot always be proven unread, so
// the pool keeps well clear of the moment at which the upstream closes.
type reuseLimit struct {
	ceiling   time.Duration // configured
	announced time.Duration // half the upstream's Keep-Alive timeout, or zero
	learned   time.Duration // half the idle time of a connection found closed, or zero
	learnedAt time.Time
	proven    bool // some connection has carried a second call
}

func (l *reuseLimit) at(now time.Time) time.Duration {
	limit := l.ceiling
	if l.announced > 0 {
		limit = min(limit, l.announced)
	}
	if l.learned > 0 {
		if doublings := max(now.Sub(l.learnedAt)/relaxEvery, 0); l.learned <= limit>>doublings {
			limit = l.learned << doublings
		}
	}
	return limit
}

// foundClosed records that the upstream closed a connection within idle.
func (l *reuseLimit) foundClosed(idle time.Duration, now time.Time) {
	if half := max(idle/2, minLearned); half <= l.at(now) {
		l.learned, l.learnedAt = half, now
	}
}
