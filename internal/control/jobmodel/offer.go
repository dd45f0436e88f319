package jobmodel

// Offer is a memory size and the runtime expected with it.
type Offer struct{ MB, Runtime int64 }

func roundUp(mb, granule int64) int64 { return (mb + granule - 1) / granule * granule }

// Floor is the least memory that a task of the class may be given.
func (c *Config) Floor(class *Class) int64 {
	switch {
	case class.Penalty.Model == NoModel, class.Kind == Master:
		return class.MB
	case class.Floor > 0:
		return min(class.Floor, class.MB)
	}
	return min(max(c.Granule, roundUp(class.MB/10, c.Granule)), class.MB)
}

func (c *Config) estimate(class *Class, mb int64) Offer {
	if float64(mb) > float64(class.MB)/c.Assume {
		return Offer{mb, class.Duration}
	}
	return Offer{mb, class.Penalty.Runtime(class.MB, mb, class.Duration)}
}

// elasticOffer is for a task that does not fit in free. Greedy gives it all that
// is free; the others give it the smallest of the sizes with the least runtime.
func (c *Config) elasticOffer(class *Class, free Resources) (Offer, bool) {
	floor := c.Floor(class)
	if !free.Holds(Resources{floor, class.Cores}) {
		return Offer{}, false
	}
	if c.Scheduler == Greedy {
		return c.estimate(class, free.MB), true
	}
	best := c.estimate(class, floor)
	if class.Penalty.Model == Step && c.Assume == 1 {
		return best, true
	}
	for best.Runtime > class.Duration && floor < free.MB {
		floor = min(floor+c.Granule, free.MB)
		if o := c.estimate(class, floor); o.Runtime < best.Runtime {
			best = o
		}
	}
	return best, true
}

// offer is what node n would give the next container of job j now.
func (s *state) offer(n, j int32) (Offer, bool) {
	node, job := &s.nodes[n], &s.jobs[j]
	class := job.next()
	if job.barred(n) {
		return Offer{}, false
	}
	if node.free.Holds(class.Resources) {
		return Offer{class.MB, class.Duration}, true
	}
	if !s.elastic || !job.elastic || !node.elastic || s.deciding > 0 {
		return Offer{}, false
	}
	o, ok := s.cfg.elasticOffer(class, node.free)
	switch {
	case ok && s.peek != nil:
		ok = s.peekAllows(n, j, o)
	case ok && s.branch != nil:
		ok = s.branch.allows(refusal{j, job.granted, o.MB})
	}
	return o, ok
}
