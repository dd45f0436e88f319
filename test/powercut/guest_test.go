//go:build linux && !race

package powercut_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/cli/deploy"
	"github.com/dunlin-faas/dunlin/internal/sim/localcluster"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

const (
	// The load goes on after each kind of it has had enough acknowledged.
	enough, cutNow = 9, "cut the power now"
	// shipped is a file of the app's, with which copy ends its output.
	shipped = "and the shipped file"
	app     = `{"app": "work", "functions": [
		{"name": "copy", "mode": "exec", "command": ["/bin/cat", "-", "shipped"], "files": "/tmp/files", "memory": "32MiB"},
		{"name": "counter", "command": ["` + program + `", "counter"], "stateful": true}]}`
)

// content is that of the call or job with this number. Every other one needs a file in the store.
func content(number int) string { return strings.Repeat(fmt.Sprintf("%7d ", number), 1+number%2*5000) }

// A load's send returns a receipt, which its check holds against the cluster after the cut.
var loads = map[string]struct {
	send  func(t *testing.T, node adminapi.Client, number int) (receipt string, err error)
	check func(t *testing.T, node adminapi.Client, number int, receipt string) error
}{
	"call": {
		func(t *testing.T, node adminapi.Client, number int) (string, error) {
			_, header, err := ask(t, http.MethodPost, node.URL+"/async-function/copy", content(number), http.StatusAccepted)
			return header.Get("Location"), err
		},
		func(t *testing.T, node adminapi.Client, number int, location string) error {
			result, _, err := ask(t, http.MethodGet, node.URL+location, "", http.StatusOK)
			return errors.Join(err, isCopy(result, number))
		},
	},
	"job": {
		func(t *testing.T, node adminapi.Client, number int) (string, error) {
			job, err := node.SubmitJob(t.Context(), url.Values{"function": {"copy"}}, http.Header{}, []adminapi.Input{{
				Name: "input", Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content(number))), nil },
			}})
			return job.ID, err
		},
		func(t *testing.T, node adminapi.Client, number int, id string) error {
			var output strings.Builder
			err := node.JobOutput(t.Context(), id, 0, &output)
			return errors.Join(err, isCopy(output.String(), number))
		},
	},
	"count": {
		func(t *testing.T, node adminapi.Client, _ int) (string, error) {
			count, _, err := ask(t, http.MethodPost, node.URL+"/function/counter", "", http.StatusOK)
			return count, err
		},
		func(t *testing.T, node adminapi.Client, _ int, count string) error {
			now, _, err := ask(t, http.MethodGet, node.URL+"/function/counter", "", http.StatusOK)
			if err == nil && must.Get(strconv.Atoi(now)) < must.Get(strconv.Atoi(count)) {
				t.Fatalf("the counter has gone back from %s to %s", count, now)
			}
			return err
		},
	},
}

func isCopy(output string, number int) error {
	if output != content(number)+shipped {
		return fmt.Errorf("the output is %.40q, of %d bytes", output, len(output))
	}
	return nil
}

func ask(t *testing.T, method, url, body string, status int) (string, http.Header, error) {
	reply, err := http.DefaultClient.Do(must.Get(http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))))
	if err != nil {
		return "", nil, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if reply.StatusCode != status {
		err = fmt.Errorf("status %d: %.200s", reply.StatusCode, text)
	}
	return string(text), reply.Header, err
}

// insist tries until there is no error.
func insist(t *testing.T, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for err := try(); err != nil; err = try() {
		if time.Sleep(200 * time.Millisecond); time.Now().After(deadline) {
			t.Fatalf("%s: %v", what, err)
		}
	}
}

// start runs the three nodes, with their data on the disk.
func start(t *testing.T) (nodes []adminapi.Client) {
	if os.Getenv(guestVar) != t.Name() {
		t.Skip("TestAPowerCutLosesNothingAcknowledged runs this")
	}
	c := &localcluster.Cluster{Dir: "/tmp"}
	for i := range 3 {
		name, host := fmt.Sprint("n", i), fmt.Sprint("127.0.0.", i+1)
		must.Succeed(t, os.WriteFile("/tmp/"+name+".yaml", must.Get(json.Marshal(localcluster.Settings{
			"name": name, "data_dir": "/disk/" + name, "bind": host, "join": []string{"127.0.0.1"}, "cluster_key_file": keyFile,
			"memory": "4GiB", "function_user": "0", "docker": "off", "cgroups": "off", "isolation": "off",
		})), 0o600))
		p := must.Get(c.Spawn(name, nil, program, "node", "--config", name+".yaml"))
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("%s:\n%s", name, p.Log())
			}
		})
		nodes = append(nodes, adminapi.Client{URL: "http://" + host + ":8080", Token: must.Get(clusterkey.Load(keyFile)).AdminToken()})
	}
	return nodes
}

func TestWorkInTheGuest(t *testing.T) {
	nodes := start(t)
	insist(t, "three nodes with three copies", func() error {
		var store adminapi.Store
		err := nodes[0].Do(t.Context(), http.MethodGet, adminapi.StorePath, nil, &store)
		if len(store.Groups) < 2*len(nodes) || slices.ContainsFunc(store.Groups, func(g adminapi.StoreGroup) bool { return g.State != adminapi.StoreRedundant }) {
			return fmt.Errorf("the store is %+v (%w)", store, err)
		}
		return nil
	})
	must.Succeed(t, errors.Join(os.Mkdir("/tmp/files", 0o755), os.WriteFile("/tmp/files/shipped", []byte(shipped), 0o644)))
	client := deploy.Client{Admin: nodes[0]}
	must.Get(client.Wait(t.Context(), must.Get(client.Deploy(t.Context(), must.Get(manifest.Parse("app.yaml", []byte(app), "/tmp"))))))

	var short sync.WaitGroup
	for kind, load := range loads {
		short.Add(1)
		go func() {
			for number := 1; t.Context().Err() == nil; {
				receipt, err := load.send(t, nodes[number%len(nodes)], number)
				if err != nil {
					fmt.Println("refused:", err)
					time.Sleep(time.Second)
					continue
				}
				if fmt.Println("acknowledged", kind, number, receipt); number == enough {
					short.Done()
				}
				number++
			}
		}()
	}
	short.Wait()
	fmt.Println(cutNow)
	time.Sleep(time.Hour)
}

func TestCheckInTheGuest(t *testing.T) {
	nodes, checked := start(t), map[string]int{}
	for line := range bytes.Lines(must.Get(os.ReadFile(consoleFile))) {
		var kind, receipt string
		var number int
		// The cut may have broken off the last line.
		if _, err := fmt.Sscanf(string(line), "acknowledged %s %d %s", &kind, &number, &receipt); err == nil && bytes.HasSuffix(line, []byte("\n")) {
			insist(t, string(line), func() error { return loads[kind].check(t, nodes[(number+1)%len(nodes)], number, receipt) })
			checked[kind]++
		}
	}
	for kind := range loads {
		if t.Logf("%d of kind %s are kept", checked[kind], kind); checked[kind] < enough {
			t.Error("that is too few")
		}
	}
}
