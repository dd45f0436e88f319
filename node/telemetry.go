package node

func (n *node) openTelemetry() error { return nil }
