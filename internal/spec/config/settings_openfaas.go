package config

import (
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// OpenFaaSSettings are part of a Node.
type OpenFaaSSettings struct {
	// OpenFaaSGateway is the URL of a gateway whose functions the node serves, if any.
	OpenFaaSGateway         string
	OpenFaaSCredentialsFile string
	OpenFaaSInterval        time.Duration
	// OpenFaaSHeaders gives every call the headers that OpenFaaS adds.
	OpenFaaSHeaders bool
}

var openfaasSettings = []setting{
	{"openfaas_gateway", "", "URL of an OpenFaaS or faasd gateway whose functions this node serves",
		plain("url", optional(parseFunctionURL), func(n *Node) *string { return &n.OpenFaaSGateway })},
	{"openfaas_credentials_file", "", "file with the password of that gateway's user admin, or USER:PASSWORD; read again at each look",
		path(func(n *Node) *string { return &n.OpenFaaSCredentialsFile })},
	{"openfaas_interval", "5s", "time between looks at that gateway's functions, of which it may have 4,096",
		period(func(n *Node) *time.Duration { return &n.OpenFaaSInterval })},
	{"openfaas_headers", "false", "add X-Start-Time and X-Served-By to every call, not only to those in OpenFaaS's terms",
		plain("bool", yamlfile.ParseBool, func(n *Node) *bool { return &n.OpenFaaSHeaders })},
}
