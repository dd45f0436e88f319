package openfaas

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/internal/sys/textfile"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

const (
	listTimeout    = 10 * time.Second
	maxList        = 16 << 20
	maxGuests      = 4096
	maxCredentials = 4 << 10
)

// upstream serves the functions of an OpenFaaS gateway as this node's own. Only
// its request for their list has the credentials; calls go through plain pools.
type upstream struct {
	url, credentialsFile string
	timeout              time.Duration
	dispatcher           Dispatcher
	log                  *zap.Logger
	client               *http.Client
	// trouble is what was last logged, so that it is not logged at every look.
	trouble string

	mu     sync.Mutex
	guests map[string]*guest
}

// guest is one of the gateway's functions.
type guest struct {
	status    openfaas.Status
	pool      *proxy.Pool
	endpoints []*dispatch.Endpoint
	// hosted is false while a function of the cluster's own has the name.
	hosted bool
}

// newUpstream returns nil for a node that has no gateway behind it.
func newUpstream(cfg config.Node, dispatcher Dispatcher, log *zap.Logger) (*upstream, error) {
	if cfg.OpenFaaSGateway == "" {
		if cfg.OpenFaaSCredentialsFile != "" {
			return nil, errors.New("openfaas_credentials_file has no use without openfaas_gateway; set that too")
		}
		return nil, nil
	}
	u := &upstream{
		url: cfg.OpenFaaSGateway, credentialsFile: cfg.OpenFaaSCredentialsFile, timeout: cfg.Timeout,
		dispatcher: dispatcher, log: log.With(zap.String("gateway", cfg.OpenFaaSGateway)), guests: map[string]*guest{},
		// The credentials go to that address alone: through no proxy, and after no redirect.
		client: &http.Client{
			Transport: new(http.Transport), Timeout: listTimeout,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	if u.credentialsFile != "" {
		if _, _, err := readCredentials(u.credentialsFile); err != nil {
			return nil, err
		}
	}
	return u, nil
}

// readCredentials takes USER:PASSWORD, or the password of user admin.
func readCredentials(path string) (user, password string, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("openfaas_credentials_file: %w", err)
		}
	}()
	file, err := os.Open(path)
	if err != nil {
		return "", "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxCredentials+1))
	if err != nil {
		return "", "", err
	}
	text, err := textfile.Decode(path, data)
	if text = strings.TrimSpace(text); err != nil || text == "" || len(data) > maxCredentials || strings.ContainsFunc(text, unicode.IsControl) {
		return "", "", fmt.Errorf("%s must hold one line: the password, or USER:PASSWORD", path)
	}
	if user, password, ok := strings.Cut(text, ":"); ok {
		return user, password, nil
	}
	return "admin", text, nil
}

// list reads the credentials each time, so that they can be changed.
func (u *upstream) list(ctx context.Context) (functions []openfaas.Status, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.url+"/system/functions", nil)
	if err != nil {
		return nil, err
	}
	if u.credentialsFile != "" {
		user, password, err := readCredentials(u.credentialsFile)
		if err != nil {
			return nil, err
		}
		request.SetBasicAuth(user, password)
	}
	response, err := u.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch {
	case response.Header.Get(httperr.Header) != "" || strings.HasPrefix(response.Header.Get(servedByHeader), provider+"/"):
		return nil, errors.New("that is a Dunlin node, and calls could go round in a circle; join it instead")
	case response.StatusCode == http.StatusUnauthorized:
		return nil, errors.New("it wants other credentials; put its password in openfaas_credentials_file")
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("GET /system/functions gave status %d; check openfaas_gateway", response.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxList)).Decode(&functions); err != nil {
		return nil, fmt.Errorf("its answer is not a list of functions of up to %d MiB: %.200s", maxList>>20, err.Error())
	}
	if len(functions) > maxGuests {
		return nil, fmt.Errorf("it has over %d functions", maxGuests)
	}
	return functions, nil
}

// refresh keeps the last list while the gateway gives none. A call that cannot
// reach it then goes to a peer.
func (u *upstream) refresh(ctx context.Context) {
	functions, err := u.list(ctx)
	if ctx.Err() != nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if err == nil {
		err = u.adopt(functions)
	}
	for name, g := range u.guests {
		access, _ := g.status.Access() // A misspelt one hides the function.
		terms := dispatch.TermsOf(config.Function{Name: name, Access: access, Timeout: max(u.timeout, g.status.Timeout())})
		hosted := u.dispatcher.Host(name, dispatch.Hosting{Terms: terms, Endpoints: g.endpoints, Fallback: true})
		if hosted != g.hosted {
			u.log.Info("a function of the OpenFaaS gateway has changed hands", zap.String("function", name), zap.Bool("served_through_gateway", hosted))
		}
		g.hosted = hosted
	}
	if err == nil {
		u.trouble = ""
	} else if err.Error() != u.trouble {
		u.trouble = err.Error()
		u.log.Warn("cannot follow the OpenFaaS gateway", zap.Error(err))
	}
}

// adopt makes the guests match the list, as far as it can. Locked.
func (u *upstream) adopt(functions []openfaas.Status) (unusable error) {
	gone := maps.Clone(u.guests)
	for _, f := range functions {
		if _, err := config.ParseName(f.Name); err != nil {
			unusable = fmt.Errorf("a function is left out: %w", err)
			continue
		}
		if u.guests[f.Name] == nil {
			pool, err := proxy.NewPool(proxy.Config{URL: u.url + dispatch.Prefix + f.Name, Shared: true})
			if err != nil {
				return err
			}
			u.guests[f.Name] = &guest{pool: pool, endpoints: []*dispatch.Endpoint{u.dispatcher.NewInstance(f.Name, "", 0).NewEndpoint(pool, nil)}}
		}
		// Clients count on maps that are not null, and on the label with its name.
		blank := openfaas.Describe(&manifest.Function{Name: f.Name, Labels: f.Labels, Annotations: f.Annotations})
		f.Namespace, f.Labels, f.Annotations, f.Usage = blank.Namespace, blank.Labels, blank.Annotations, nil
		u.guests[f.Name].status = f
		delete(gone, f.Name)
	}
	for name, g := range gone {
		u.dispatcher.Host(name, dispatch.Hosting{Fallback: true})
		g.pool.Close()
		delete(u.guests, name)
	}
	return unusable
}

// served describes the functions whose calls go to the gateway.
func (u *upstream) served() (list []openfaas.Status) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(u.guests)) {
		if g := u.guests[name]; g.hosted {
			list = append(list, g.status)
		}
	}
	return list
}

func (u *upstream) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	_ = u.adopt(nil) // An empty list has no bad name.
	u.client.CloseIdleConnections()
}
