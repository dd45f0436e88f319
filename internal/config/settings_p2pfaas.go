package config

import "github.com/dunlin-faas/dunlin/internal/yamlfile"

// P2PSettings are part of a Node.
type P2PSettings struct{}

var p2pfaasSettings = []setting{
	{"p2pfaas", "false", "serve the P2PFaaS ports; not available in this release",
		plain("bool", yamlfile.ParseBool, func(n *Node) *bool { return &n.P2PFaaS })},
}
