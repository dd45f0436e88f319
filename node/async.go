package node

func (n *node) openAsync() error { return nil }
