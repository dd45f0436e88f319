package node

func (n *node) openJobs() error { return nil }
