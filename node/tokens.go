package node

import (
	"context"

	"github.com/dunlin-faas/dunlin/node/internal/api/admin"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/scope"
	"github.com/dunlin-faas/dunlin/node/internal/service/tokens"
)

// credentials may be handed out before openTokens, since no port serves until then.
func (n *node) credentials() admin.Tokens {
	return admin.Tokens{Admin: n.adminTokens, Scoped: func(secret string) (scope.Scope, context.Context, func()) { return n.tokens.Find(secret) }}
}

func (n *node) openTokens() error {
	n.tokens = tokens.Open(n.catalogue, n.apps.ReserveConfigured)
	n.run(n.tokens)
	n.admin.AddTokens(n.tokens)
	return nil
}
