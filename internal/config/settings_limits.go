package config

import "time"

// LimitsSettings bound what clients can make a Node hold.
type LimitsSettings struct {
	MaxConnections int
	ClientTimeout  time.Duration
}

var limitsSettings = []setting{
	{"max_connections", "4096", "clients' connections, and requests in progress; beyond it idle connections are closed and calls refused",
		count(1, 1<<20, func(n *Node) *int { return &n.MaxConnections })},
	{"client_timeout", "30s", "wait for a client that has stopped sending its request or reading its reply",
		period(func(n *Node) *time.Duration { return &n.ClientTimeout })},
}
