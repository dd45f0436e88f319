package node

func (n *node) openShares() error { return nil }
