package adminapi

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/dunlin-faas/dunlin/internal/httperr"
)

// MaxBody bounds a request or reply. Learned state is the largest.
const MaxBody = 32 << 20

const requestTimeout = 30 * time.Second

// Client calls one node's admin routes.
type Client struct {
	// URL is the node's gateway, without a trailing slash.
	URL   string
	Token string
	// HTTP may be nil.
	HTTP *http.Client
}

// Do sends in as JSON unless it is nil, and decodes the reply into out unless
// that is nil. A []byte in or a *[]byte out is the body as it is. An error
// of the node's own is a *httperr.Error.
func (c Client) Do(ctx context.Context, method, path string, in, out any) error {
	body, raw := in.([]byte)
	var err error
	if in != nil && !raw {
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	client := c.HTTP
	if client == nil {
		client = http.DefaultClient
	}
	reply, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("cannot reach the node: %w", err)
	}
	defer reply.Body.Close()
	if fault := httperr.Read(reply); fault != nil {
		return fault
	}
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered with status %d; is it a Dunlin node?", c.URL, reply.StatusCode)
	}
	if out == nil {
		return nil
	}
	if body, err = io.ReadAll(io.LimitReader(reply.Body, MaxBody)); err == nil {
		if whole, raw := out.(*[]byte); raw {
			*whole = body
		} else {
			err = json.Unmarshal(body, out)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot read the answer of %s: %w", c.URL, err)
	}
	return nil
}
