package dashboard

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/node/internal/api/admin"
)

// Routes is this node's admin API, which the dashboard reads without the network.
type Routes struct {
	Handler http.Handler
	Tokens  admin.Tokens
}

func (r Routes) get(ctx context.Context, path string) (json.RawMessage, error) {
	var body []byte
	client := adminapi.Client{URL: "http://this-node", Token: r.Tokens.Admin()[0], HTTP: &http.Client{Transport: r}}
	if err := client.Do(ctx, http.MethodGet, path, nil, &body); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return body, nil
}

// RoundTrip implements http.RoundTripper.
func (r Routes) RoundTrip(request *http.Request) (*http.Response, error) {
	w := &reply{header: http.Header{}}
	r.Handler.ServeHTTP(w, request.Clone(request.Context()))
	return &http.Response{StatusCode: cmp.Or(w.status, http.StatusOK), Header: w.header, Body: io.NopCloser(w)}, nil
}

// reply is an http.ResponseWriter in memory.
type reply struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *reply) Header() http.Header { return r.header }

func (r *reply) WriteHeader(status int) { r.status = status }
