package node

import (
	"context"
	"net"
	"net/http"
	"strings"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/node/internal/api/p2pfaas"
)

// openP2PFaaS takes the three ports at once, and serves them once the node has joined.
func (n *node) openP2PFaaS() (err error) {
	if !n.config.P2PFaaS {
		return nil
	}
	var listeners [3]net.Listener
	for i, l := range n.config.P2PListeners() {
		if listeners[i], err = n.listen(strings.ReplaceAll(l.Setting, "_", "-"), l.Address); err != nil {
			return err
		}
	}
	n.onJoin(func() error {
		dialect, err := p2pfaas.Open(p2pfaas.Options{
			Config: n.config, Tokens: n.credentials(), Dir: n.dir, Cluster: n.cluster,
			Dispatcher: n.dispatcher, Policy: n.dispatcher.Policy, Peers: n.dispatcher.Peers,
			Apps: n.apps, Functions: n.gateway.openfaas, Journal: n.apps.Journal, Log: n.log, Shared: n.tokens.AnyDeploys,
		})
		if err != nil {
			return err
		}
		n.onStop(dialect.Close)
		for i, handler := range dialect.Handlers() {
			n.serveBeside(listeners[i], handler)
		}
		n.log.Info("serving the P2PFaaS ports",
			zap.Stringer("scheduler", listeners[0].Addr()), zap.Stringer("discovery", listeners[1].Addr()), zap.Stringer("learner", listeners[2].Addr()))
		return nil
	})
	return nil
}

// serveBeside serves another port, in plain HTTP, which drains with the gateway.
func (n *node) serveBeside(listener net.Listener, handler http.Handler) {
	g := n.gateway
	server := g.servers.Server(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.closeIfDraining(w, r)
		handler.ServeHTTP(w, r)
	}))
	context.AfterFunc(g.closing, func() { listener.Close() })
	n.onStop(func() { shutDown(context.Background(), server) })
	go g.serveOrFail(server, listener)
}
