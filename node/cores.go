package node

func (n *node) openCores() error { return nil }
