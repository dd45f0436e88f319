package loadgen

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/dunlin-faas/dunlin/internal/sim/workload"
)

// maxErrorBody is how much of an error's body is searched for its message.
const maxErrorBody = 2048

// client turns calls into HTTP requests. It uses the transport directly, so
// redirects are not followed and no proxy from the environment is timed.
type client struct {
	config    Config
	transport *http.Transport
	targets   []target
	// headers and payloads are by task type.
	headers  []http.Header
	payloads [][]*Payload
}

type target struct{ call, health *url.URL }

func newClient(w *workload.Workload, c Config) (*client, error) {
	if len(c.Targets) == 0 {
		return nil, errors.New("no gateway to call; give at least one URL")
	}
	if c.Method = strings.ToUpper(cmp.Or(c.Method, http.MethodPost)); !httpguts.ValidHeaderFieldName(c.Method) {
		return nil, fmt.Errorf("%q is not an HTTP method", c.Method)
	}
	cl := &client{config: c, transport: &http.Transport{MaxIdleConnsPerHost: c.MaxInFlight, DisableCompression: true, MaxResponseHeaderBytes: 1 << 20}}
	function := c.Function
	if c.Target != nil {
		function = "/"
	}
	for _, raw := range c.Targets {
		t, err := parseTarget(raw, function)
		if err != nil {
			return nil, err
		}
		cl.targets = append(cl.targets, t)
	}
	for _, t := range w.Types {
		header := http.Header{"User-Agent": {"dunlin-bench"}}
		if t.Name != "" && c.Target == nil {
			if !httpguts.ValidHeaderFieldValue(t.Name) {
				return nil, fmt.Errorf("the task type %q cannot be sent in a header", t.Name)
			}
			header.Set("X-Dunlin-Task-Type", t.Name)
		}
		maps.Copy(header, c.Header)
		cl.headers = append(cl.headers, header)
	}
	var err error
	cl.payloads, err = payloadsByType(c.Payloads, w.Types)
	return cl, err
}

func parseTarget(raw, function string) (target, error) {
	full := raw
	if !strings.Contains(raw, "://") {
		full = "http://" + raw
	}
	u, err := url.Parse(full)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return target{}, fmt.Errorf("%q is not a gateway URL, such as http://127.0.0.1:8080", raw)
	}
	t := target{call: u, health: &url.URL{Scheme: u.Scheme, Host: u.Host, Path: "/healthz"}}
	switch {
	case function == "" && strings.Trim(u.Path, "/") == "":
		return target{}, errors.New("no function to call; name it with --function, or give its complete URL")
	case function == "":
		return t, nil
	case u.RawQuery != "" || u.Fragment != "" || strings.Contains(u.Path, "/function/"):
		return target{}, fmt.Errorf("%s is a complete URL; give only the gateway's, or leave out --function", u.Redacted())
	}
	if t.call, err = url.Parse(strings.TrimRight(u.String(), "/") + "/function/" + strings.TrimLeft(function, "/")); err != nil {
		return target{}, fmt.Errorf("the function %q cannot be part of a URL: %w", function, errors.Unwrap(err))
	}
	return t, nil
}

func (cl *client) request(ctx context.Context, c call) *http.Request {
	u := *cl.targets[c.Node%len(cl.targets)].call
	if target := cl.config.Target; target != nil {
		name, query, _ := strings.Cut(target(c.Arrival), "?")
		u.Path, u.RawQuery = u.Path+name, query
	}
	if cl.config.SendWork {
		u.RawQuery = strings.TrimPrefix(u.RawQuery+"&ms="+millis(c.Work), "&")
	}
	req := http.Request{Method: cl.config.Method, URL: &u, Header: maps.Clone(cl.headers[c.Type])}
	req.Host = req.Header.Get("Host")
	if c.Deadline > 0 && cl.config.Target == nil {
		req.Header["X-Dunlin-Deadline"] = []string{millis(c.Deadline) + "ms"}
	}
	if u.User != nil && req.Header["Authorization"] == nil {
		password, _ := u.User.Password()
		req.SetBasicAuth(u.User.Username(), password)
	}
	if p := c.payload; p != nil && len(p.Body) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(p.Body)), nil }
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(p.Body)), int64(len(p.Body))
		if p.ContentType != "" && req.Header["Content-Type"] == nil {
			req.Header["Content-Type"] = []string{p.ContentType}
		}
	}
	return req.WithContext(ctx)
}

// millis rounds up to a microsecond, so that nothing positive becomes zero.
func millis(d time.Duration) string {
	return strconv.FormatFloat(float64((d+time.Microsecond-1)/time.Microsecond)/1000, 'f', -1, 64)
}

// answer has status 0 if no complete response came, and a cause unless it is a success.
type answer struct {
	status        int
	action, cause string
	began         time.Time
}

func (cl *client) do(ctx context.Context, c call) answer {
	ctx, cancel := context.WithTimeout(ctx, cl.config.Timeout)
	defer cancel()
	req := cl.request(ctx, c)
	resp, err := cl.transport.RoundTrip(req)
	if err != nil {
		return answer{cause: describeError(req, err, cl.config.Timeout)}
	}
	defer resp.Body.Close()
	a := answer{status: resp.StatusCode, action: resp.Header.Get("X-Dunlin-Action"), began: time.Now()}
	if a.status/100 != 2 {
		var body []byte
		body, err = io.ReadAll(io.LimitReader(resp.Body, maxErrorBody))
		a.cause = describeStatus(resp, body)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, resp.Body)
	}
	if err != nil {
		a.status, a.cause = 0, describeError(req, err, cl.config.Timeout)
	}
	return a
}

func describeStatus(resp *http.Response, body []byte) string {
	cause := strings.TrimSpace(fmt.Sprintf("HTTP %d %.40s", resp.StatusCode, cmp.Or(resp.Header.Get("X-Dunlin-Error"), http.StatusText(resp.StatusCode))))
	// A rejection is an expected outcome, and its details differ from call to call.
	var detail struct{ Message string }
	if resp.StatusCode != http.StatusServiceUnavailable && json.Unmarshal(body, &detail) == nil && detail.Message != "" {
		cause += fmt.Sprintf(": %.200s", detail.Message)
	}
	return cause
}

// describeError leaves out the local port, so that like errors are counted together.
func describeError(req *http.Request, err error, timeout time.Duration) string {
	if errors.Is(req.Context().Err(), context.DeadlineExceeded) {
		return fmt.Sprintf("%s: no complete answer within %v", req.URL.Host, timeout)
	}
	if op := (*net.OpError)(nil); errors.As(err, &op) {
		err = op.Err
	}
	return fmt.Sprintf("%s: %.200s", req.URL.Host, err.Error())
}
