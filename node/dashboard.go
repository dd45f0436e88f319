package node

func (n *node) openDashboard() error { return nil }
