package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/cli/deploy"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

// startCluster is form in a new cluster, which the caller closes.
func startCluster(ctx context.Context, binary string, each ...localcluster.Settings) (*localcluster.Cluster, error) {
	c, err := localcluster.New(binary)
	if err != nil {
		return nil, err
	}
	if _, err := form(ctx, c, each...); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// form adds a node for each of the settings, waits until all know each other, and
// returns the URLs of all.
func form(ctx context.Context, c *localcluster.Cluster, each ...localcluster.Settings) (urls []string, err error) {
	for _, settings := range each {
		if _, err := c.Add(settings); err != nil {
			return nil, err
		}
	}
	for _, n := range c.Nodes {
		urls = append(urls, n.URL)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	return urls, c.Await(ctx)
}

func times(n int, settings localcluster.Settings) []localcluster.Settings {
	return slices.Repeat([]localcluster.Settings{settings}, n)
}

// install deploys an app of one function, which runs `dunlin sample`, and waits for it.
func install(ctx context.Context, c *localcluster.Cluster, name, sample, keys string) (adminapi.App, error) {
	text := fmt.Sprintf(`{app: %s, functions: [{name: %[1]s, command: [%q, sample, %s], %s}]}`, name, c.Binary, sample, keys)
	app, err := manifest.Parse(name, []byte(text), c.Dir)
	if err != nil {
		return adminapi.App{}, err
	}
	client := deploy.Client{Admin: c.Nodes[0].Admin}
	accepted, err := client.Deploy(ctx, app)
	if err != nil {
		return adminapi.App{}, err
	}
	return client.Wait(ctx, accepted)
}

// ship runs the real command on a new folder of that name, with the manifest and one
// program. If the command fails, the error has its output.
func ship(c *localcluster.Cluster, name, text, file string, program []byte) error {
	dir := filepath.Join(c.Dir, name)
	if err := errors.Join(
		os.Mkdir(dir, 0o755), os.WriteFile(filepath.Join(dir, "app.yaml"), []byte(text), 0o644), os.WriteFile(filepath.Join(dir, file), program, 0o644),
	); err != nil {
		return err
	}
	command, err := c.Spawn(name, []string{"DUNLIN_ADMIN_TOKEN=" + c.Token}, c.Binary, "deploy", dir, "--node", c.Nodes[0].URL)
	if err == nil && command.ExitCode() != 0 {
		err = fmt.Errorf("exit status %d: %s", command.ExitCode(), command.Log())
	}
	return err
}

// caller keeps a connection for each call that a benchmark has open.
var caller = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4096}, Timeout: roundLimit}

// exchange makes a call. Its reply is empty unless it came whole, and an error unless it is a success.
func exchange(ctx context.Context, method, url string, header http.Header, body io.Reader) (reply http.Response, text string, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return reply, "", err
	}
	maps.Copy(request.Header, header)
	got, err := caller.Do(request)
	if err != nil {
		return reply, "", err
	}
	defer got.Body.Close()
	data, err := io.ReadAll(got.Body)
	if err != nil {
		return reply, "", err
	}
	if got.StatusCode/100 != 2 {
		err = fmt.Errorf("%s answered %d: %.300s", url, got.StatusCode, data)
	}
	return *got, strings.TrimSpace(string(data)), err
}

// fetch returns the body of a successful reply.
func fetch(ctx context.Context, method, url string) (string, error) {
	_, text, err := exchange(ctx, method, url, nil, nil)
	return text, err
}

func sleepUntil(ctx context.Context, t time.Time) bool { return backoff.Sleep(ctx, time.Until(t)) }
