package scheduler_test

import (
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/dunlin-faas/dunlin/scheduler"
)

// spillOver takes a free slot here, or else one at a peer, or else queues.
type spillOver struct{}

func (spillOver) Decide(o *scheduler.Observation, _ *rand.Rand) scheduler.Choice {
	if !o.Local.Usable || o.Local.Load.Free() == 0 {
		for i, peer := range o.Candidates {
			if !peer.Refused && peer.Load.Free() > peer.Sent {
				return scheduler.Choice{Action: scheduler.Forward, Peer: i}
			}
		}
	}
	return scheduler.Choice{Action: scheduler.Local}
}

// A policy needs only Decide. Here three calls arrive at a node with one slot,
// whose peer has one too. Package learner/plugin serves a policy to live nodes.
func ExamplePolicy() {
	s, err := scheduler.New(scheduler.Config{Slots: 1, Queue: 4, MaxTries: 3, Policy: spillOver{}, Rand: rand.New(rand.NewPCG(1, 1))})
	if err != nil {
		log.Fatal(err)
	}
	thumb, peer := s.NewFunction("thumb"), scheduler.NewPeer("n2")
	thumb.SetServed(true)
	thumb.AddPeer(peer)
	peer.Hear(0, thumb, &scheduler.News{Load: scheduler.Load{Slots: 1}}, time.Millisecond)

	for range 3 {
		call := &scheduler.Call{Function: thumb}
		s.Begin(0, call)
		s.Decide(0, call)
		fmt.Printf("%s, running here: %t\n", call.Action(), call.Running())
	}
	// Output:
	// local, running here: true
	// forward, running here: false
	// local, running here: false
}
