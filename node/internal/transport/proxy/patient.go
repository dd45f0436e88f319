package proxy

import (
	"context"
	"time"
)

// patienceHeader tells a peer how long a patient call may run.
const patienceHeader = peerPrefix + "Patience"

type patientKey struct{}

// Patient marks a call whose time limit starts afresh when it is sent to an
// instance, here or on a peer. Otherwise a long call that had waited for its slot
// would be cut short, and have to run again. sending is called before each try.
func Patient(ctx context.Context, sending func()) context.Context {
	return context.WithValue(ctx, patientKey{}, sending)
}

// allowance is the zero value for an ordinary call.
type allowance struct {
	limit   time.Duration
	sending func()
}

func (q *Request) notePatience() {
	if q.opts.FromPeer {
		if values := q.in.Header[patienceHeader]; len(values) > 0 {
			q.patience.limit, _ = time.ParseDuration(values[0]) // Nonsense leaves the call ordinary.
		}
	} else if sending, ok := q.ctx.Value(patientKey{}).(func()); ok && !q.opts.Cutoff.IsZero() {
		q.patience = allowance{time.Until(q.opts.Cutoff), sending}
		q.SetHeader(patienceHeader, q.patience.limit.String())
	}
}

// renew moves a patient call's cut-off as it is sent to p.
func (q *Request) renew(p *Pool, now time.Time) {
	if q.patience.limit <= 0 {
		return
	}
	q.opts.Cutoff = now.Add(q.patience.limit)
	if p.cfg.Peer {
		// The peer may keep it waiting for as long again, and needs a moment to answer.
		q.opts.Cutoff = q.opts.Cutoff.Add(q.patience.limit + time.Second)
	}
	if q.patience.sending != nil {
		q.patience.sending()
	}
}
