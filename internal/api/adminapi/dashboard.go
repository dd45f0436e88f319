package adminapi

import (
	"errors"
	"net"
	"net/url"
)

// DashboardPath serves [Dashboard].
const DashboardPath = "/system/dashboard"

// Dashboard says where a node serves its dashboard.
type Dashboard struct {
	// Address is the host and port that are bound. If it is empty, Problem says why.
	Address string `json:"address,omitempty"`
	TLS     bool   `json:"tls"`
	Problem string `json:"problem,omitempty"`
	// Gateway is the address that the gateway is bound to.
	Gateway string `json:"gateway"`
}

// Link returns a URL that opens the dashboard, for someone who reached the node at
// nodeURL. The token, if any, is in the fragment, which browsers do not send.
func (d Dashboard) Link(nodeURL, token string) (string, error) {
	if d.Address == "" {
		return "", errors.New("the node serves no dashboard: " + d.Problem)
	}
	host, port, err := net.SplitHostPort(d.Address)
	if err != nil {
		return "", err
	}
	node, err := url.Parse(nodeURL)
	if err != nil {
		return "", err
	}
	// The name that reached the gateway is the one in its certificate.
	if gateway, _, _ := net.SplitHostPort(d.Gateway); host == gateway || net.ParseIP(host).IsUnspecified() {
		host = node.Hostname()
	}
	link := url.URL{Scheme: "http", Host: net.JoinHostPort(host, port), Path: "/"}
	if d.TLS {
		link.Scheme = "https"
	}
	if token == "" {
		return link.String(), nil
	}
	return link.String() + "#" + url.Values{"token": {token}}.Encode(), nil
}
