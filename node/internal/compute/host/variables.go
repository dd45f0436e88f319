package host

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"strconv"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
)

// Gateway is where functions call each other.
type Gateway interface {
	// URL is for the function's processes.
	URL(function string) string
	// URLOn is for its containers in a subnet, in which this machine has that address.
	URLOn(function string, bridge netip.Prefix) (string, error)
}

// addVariables tells an instance what it is, and where its gateway is. A configured
// function has no app or revision. The function's own env has the last word.
func (h *Host) addVariables(ctx context.Context, spec *instance.Spec, app string, revision int32) error {
	env := map[string]string{"DUNLIN_FUNCTION": spec.Name, "DUNLIN_APP": app, "DUNLIN_REVISION": ""}
	if revision > 0 {
		env["DUNLIN_REVISION"] = strconv.Itoa(int(revision))
	}
	url, err := h.gatewayFor(ctx, spec)
	if err != nil {
		return fmt.Errorf("cannot open the gateway to containers: %w", err)
	}
	if url != "" {
		env["DUNLIN_GATEWAY_URL"] = url
	}
	maps.Copy(env, spec.Env)
	spec.Env = env
	return nil
}

// gatewayFor returns "" for an instance that has no way to this node.
func (h *Host) gatewayFor(ctx context.Context, spec *instance.Spec) (string, error) {
	if spec.Image == "" {
		return h.Gateway.URL(spec.Name), nil
	}
	bridge, err := h.runtime.Bridge(ctx)
	switch {
	case err != nil:
		return "", err
	case !bridge.IsValid():
		h.Log.Warn("a container gets no DUNLIN_GATEWAY_URL, since this machine has no address on Docker's bridge; to call other functions, set it in env",
			zap.String("function", spec.Name))
		return "", nil
	}
	return h.Gateway.URLOn(spec.Name, bridge)
}
