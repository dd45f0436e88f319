package host

// Addresses lists, as host:port, where the instances on this machine listen.
func (h *Host) Addresses() []string { return h.runtime.Addresses() }
