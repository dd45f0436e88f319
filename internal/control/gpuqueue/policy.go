package gpuqueue

import "time"

// Policy is how a device picks among the queues that are not empty. Ties go to
// the first by name.
type Policy string

// The policies, after ROMA's.
const (
	// Need picks the queue whose expected response time is furthest above
	// SLA × (1 − alpha), or the longest if none is above.
	Need       Policy = "need"
	Longest    Policy = "longest-queue"
	RoundRobin Policy = "round-robin"
)

func (d *Device) pick(now time.Duration) *Queue {
	if d.policy == RoundRobin {
		for i := range d.queues {
			if at := (d.turn + i) % len(d.queues); len(d.queues[at].waiting) > 0 {
				d.turn = at + 1
				return d.queues[at]
			}
		}
		return nil
	}
	var longest, neediest *Queue
	var most float64
	for _, q := range d.queues {
		if len(q.waiting) == 0 {
			continue
		}
		if longest == nil || len(q.waiting) > len(longest.waiting) {
			longest = q
		}
		if need := d.need(now, q); need > most {
			neediest, most = q, need
		}
	}
	if d.policy == Need && neediest != nil {
		return neediest
	}
	return longest
}

// need is in seconds, for a queue that is not empty.
func (d *Device) need(now time.Duration, q *Queue) float64 {
	var expected, past float64
	for _, c := range q.waiting {
		expected += (now - c.Arrived + d.runTime(q, c.Type)).Seconds() / float64(len(q.waiting))
	}
	for _, took := range q.responses {
		past += took.Seconds() / float64(len(q.responses))
	}
	if len(q.responses) > 0 {
		expected = (expected + past) / 2
	}
	return expected - q.SLA.Seconds()*(1-d.alpha)
}
