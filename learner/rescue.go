package learner

import "time"

// afterTry describes a call's position once a try has failed. It is zero when no
// further try could be on time.
type afterTry struct {
	// Each is from 0 to 1, and grows with the tries that it has time for, with its
	// slack, or with the tries that it has made.
	triesLeft, slack, tried float64
}

// afterCount is how many features an afterTry gives.
const afterCount = 4

func (a afterTry) features() features {
	if a == (afterTry{}) {
		return features{}
	}
	return features{1, a.triesLeft, a.slack, a.tried}
}

// rescue forecasts what a failed try leaves of one call's chance. It holds the
// terms that are the same for all places.
type rescue struct {
	ready   bool
	weights features
	// slack is what the call can spare now, beside a short run of the usual kind.
	slack, nearRTT              time.Duration
	triesLeft, tried, slackUnit float64
}

func (r *rescue) prepare(c *call, m *model) {
	r.ready = true
	if c.TriesLeft <= 1 || len(c.Candidates) == 0 {
		return
	}
	r.weights, r.slack, r.nearRTT = m.weights(c.Type), c.Left-c.usual.Quantile(-1), c.nearRTT
	r.triesLeft, r.tried = ratio(float64(c.TriesLeft-1), 4), ratio(float64(c.Tries), 3)
	r.slackUnit = float64(c.usual.Mean) / 4
}

// after returns the call's position if a try fails and takes that long, and its
// chance of being on time from there.
func (r *rescue) after(lost time.Duration) (afterTry, float64) {
	if r.slack-lost <= r.nearRTT {
		return afterTry{}, 0
	}
	slack, w := float64(r.slack-lost), &r.weights
	a := afterTry{min(ratio(slack, 4*float64(r.nearRTT)), r.triesLeft), ratio(slack, r.slackUnit), r.tried}
	return a, logistic(w[0] + w[3]*a.tried + w[1]*a.triesLeft + w[2]*a.slack)
}
