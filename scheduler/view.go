package scheduler

import (
	"math"
	"slices"
	"time"
)

// View is what one decision saw, kept to explain it afterwards.
type View struct {
	State []int
	Left  time.Duration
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
func (c *Call) view(o *Observation) {
	n := len(c.decisions)
	c.views = slices.Grow(c.views[:n-1], 1)[:n]
	v := &c.views[n-1]
	v.State, v.Left = append(v.State[:0], o.State...), o.Left
	v.Places = append(slices.Grow(v.Places[:0], 1+len(o.Candidates)), o.Local.view())
	for i := range o.Candidates {
		v.Places = append(v.Places, o.Candidates[i].view())
	}
}

func (p *Place) view() PlaceView {
	return PlaceView{
		ID: p.ID, Age: p.Age, RTT: p.RTT, Run: p.Run.Mean, Backlog: p.Load.Backlog,
		Price: float32(p.Load.Price), Score: float32(math.NaN()),
		Slots: int32(p.Load.Slots), Running: int32(p.Load.Running), Queued: int32(p.Load.Queued),
		Usable: p.Usable,
	}
}

func (c *Call) score(scores []float64) {
	places := c.views[len(c.views)-1].Places
	for i := range min(len(scores), len(places)) {
		places[i].Score = float32(scores[i])
	}
}
