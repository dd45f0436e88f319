package proxy

import "time"

const (
	// probation is how long a connection must outlive its reply before the first
	// reuse, since some servers close after each reply without saying so. Once one
	// has, that much idleness is always allowed.
	probation = 2 * time.Millisecond
	// maxIdleForStream applies to bodies that cannot be sent a second time.
	maxIdleForStream = 50 * time.Millisecond
)

// reuseLimit decides how long a connection may have been idle and still be used.
// A request that crosses the upstream's close cannot always be proven unread, so
// the pool keeps well clear of the moment at which the upstream closes: it allows
// half the idleness that a connection is known to survive.
type reuseLimit struct {
	ceiling   time.Duration // configured
	announced time.Duration // the upstream's Keep-Alive timeout, or zero
	survived  time.Duration // the longest idleness after which a connection was still open
	proven    bool          // some connection has carried a second call
}

func (l *reuseLimit) value() time.Duration {
	if l.announced > 0 {
		return min(l.ceiling, l.announced/2)
	}
	return min(l.ceiling, max(probation, l.survived/2))
}

// found records whether a connection was still open after being idle that long.
func (l *reuseLimit) found(open bool, idle time.Duration) {
	if open {
		l.survived = max(l.survived, idle)
	} else if idle < l.survived {
		l.survived = idle / 2
	}
}
