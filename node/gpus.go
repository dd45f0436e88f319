package node

func (n *node) openGPUs() error { return nil }
