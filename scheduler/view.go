package scheduler

import (
	"math"
	"slices"
	"time"
)

// View is what one decision saw, kept to explain it afterwards.
type View struct {
	// State and Left are as in [Observation].
	State []int
	Left  time.Duration
	// Limit is the function's at this node.
	Limit Limit
	// Places holds this node, then the candidates.
	Places []PlaceView
}

// PlaceView is the gist of a [Place], with the policy's score for it or NaN.
// It is small, because a node keeps thousands.
type PlaceView struct {
	ID                     string
	Age, RTT, Run, Backlog time.Duration
	Price, Score           float32
	Slots, Running, Queued int32
	Usable                 bool
}

// Views returns one view for each of the call's decisions, if Config.Explain
// is set. They last until the call is reused.
func (c *Call) Views() []View { return c.views }

// view records the observation of the open decision.
func (c *Call) view(o *Observation, limit Limit) {
	n := len(c.decisions)
	c.views = slices.Grow(c.views[:n-1], 1)[:n]
	v := &c.views[n-1]
	v.State, v.Left, v.Limit = append(v.State[:0], o.State...), o.Left, limit
	places := slices.Grow(v.Places[:0], 1+len(o.Candidates))[:1+len(o.Candidates)]
	v.Places = places
	places[0].set(&o.Local)
	for i := range o.Candidates {
		places[1+i].set(&o.Candidates[i])
	}
}

var unscored = float32(math.NaN())

func (v *PlaceView) set(p *Place) {
	load := p.Load
	v.ID, v.Age, v.RTT, v.Run, v.Usable = p.ID, p.Age, p.RTT, p.Run.Mean, p.Usable
	v.Backlog, v.Price, v.Score = load.Backlog, float32(load.Price), unscored
	v.Slots, v.Running, v.Queued = int32(load.Slots), int32(load.Running), int32(load.Queued)
}

func (c *Call) score(scores []float64) {
	places := c.views[len(c.views)-1].Places
	for i := range min(len(scores), len(places)) {
		places[i].Score = float32(scores[i])
	}
}
