package node

func (n *node) openP2PFaaS() error { return nil }
