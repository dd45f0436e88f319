package node

func (n *node) openOpenFaaS() error { return nil }
