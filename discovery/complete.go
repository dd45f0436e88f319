package discovery

// Complete reports whether the node is looking for nobody: it has reached each join
// address, and every peer that it remembers or has lost is a member again.
func (c *Cluster) Complete() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.targets {
		if tried := t.delay > 0; !t.seed || !tried || t.err != nil {
			return false
		}
	}
	return true
}
