package proxy

import "crypto/tls"

// Secured returns the pool's open TLS connections, idle or not. The caller may
// read their state, and break one off by closing its NetConn.
func (p *Pool) Secured() (all []*tls.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.conns {
		if secure, ok := c.stream.(*tls.Conn); ok {
			all = append(all, secure)
		}
	}
	return all
}
