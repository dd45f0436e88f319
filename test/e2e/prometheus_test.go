package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

const monitoring = "../../deploy/monitoring/"

func needPrometheus(t *testing.T) {
	t.Helper()
	for _, tool := range []string{"prometheus", "promtool"} {
		if _, err := exec.LookPath(tool); err != nil {
			dockertest.Unavailable(t, "this test needs Debian's prometheus: "+err.Error())
		}
	}
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, out)
	}
}

func shippedFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must.Succeed(t, err)
	return string(text)
}

// prometheusConfig copies the shipped files to dir, with a token and other targets.
func prometheusConfig(t *testing.T, dir, token, targets string) (path string) {
	t.Helper()
	for name, text := range map[string]string{
		"prometheus.yaml": strings.NewReplacer("15s", "1s", `"127.0.0.1:8080"`, targets).Replace(shippedFile(t, monitoring+"prometheus.yaml")),
		"alerts.yaml":     shippedFile(t, monitoring+"alerts.yaml"),
		"dunlin.token":    token + "\n",
	} {
		must.Succeed(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return filepath.Join(dir, "prometheus.yaml")
}

// shippedQueries returns the expressions of the dashboard's panels, with its
// variables filled in, and those of the alerts.
func shippedQueries(t *testing.T) (panels, alerts []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must.Succeed(t, json.Unmarshal([]byte(shippedFile(t, monitoring+"grafana.json")), &dashboard))
	variables := strings.NewReplacer("$job", "dunlin", "$instance", ".*", "$function", ".*", "$__rate_interval", "5m")
	for _, p := range dashboard.Panels {
		for _, target := range p.Targets {
			panels = append(panels, variables.Replace(target.Expr))
		}
	}
	var rules struct {
		Groups []struct{ Rules []struct{ Expr string } }
	}
	must.Succeed(t, yaml.Unmarshal([]byte(shippedFile(t, monitoring+"alerts.yaml")), &rules))
	for _, rule := range rules.Groups[0].Rules {
		alerts = append(alerts, rule.Expr)
	}
	if len(panels) == 0 || len(alerts) == 0 {
		t.Fatalf("found %d queries and %d alerts", len(panels), len(alerts))
	}
	return panels, alerts
}

func TestPrometheusFindsWhatTheDashboardAndAlertsAskFor(t *testing.T) {
	t.Parallel()
	needPrometheus(t)
	c, nodes := form(t, noFunctions(), settings{
		"gpus": "0=1GiB", "shadow": "local", "otlp_endpoint": newCollector(t).url, "access_log": filepath.Join(t.TempDir(), "access"),
		"functions": []settings{
			merged(bothVariants("both", "1GiB"), settings{"sla": "1m"}),
			{"name": "echo", "command": []string{binary, "sample", "echo"}, "sla": "1m"},
		},
	})
	token := newToken(t, nodes[0], adminapi.Token{Name: "prometheus", ReadOnly: true})
	address, config := freeAddress(t), prometheusConfig(t, c.Dir, token, fmt.Sprintf("%q, %q", gatewayOf(nodes[0]), gatewayOf(nodes[1])))
	_, err := c.Spawn("prometheus", nil, "prometheus", "--config.file", config, "--web.listen-address", address, "--storage.tsdb.path", filepath.Join(c.Dir, "tsdb"))
	must.Succeed(t, err)

	const calls = 3
	for range calls {
		call(nodes[0], "echo", header("X-Dunlin-Tenant", "lab/ada")).ok(t)
	}
	call(nodes[1], "both").ok(t)

	ask := func(query string) (values []string, err error) {
		r := fetch(http.DefaultClient, "http://"+address+"/api/v1/query?query="+url.QueryEscape(query))
		if !r.good() {
			return nil, fmt.Errorf("%s: %v", query, r)
		}
		var answer struct {
			Data struct{ Result []struct{ Value [2]any } }
		}
		err = json.Unmarshal([]byte(r.body), &answer)
		for _, series := range answer.Data.Result {
			values = append(values, fmt.Sprint(series.Value[1]))
		}
		return values, err
	}
	must.Eventually(t, "Prometheus has the calls", func() bool {
		values, _ := ask(`dunlin_calls_total{function="echo",outcome="on_time"}`) // It may not be up yet.
		return slices.Equal(values, []string{fmt.Sprint(calls)})
	})

	// Every panel must have something to draw. An alert is silent, but each series
	// that it selects must exist, with the labels that it groups by.
	queries, alerts := shippedQueries(t)
	for _, alert := range alerts {
		queries = append(queries, regexp.MustCompile(`\b(dunlin|process)_\w+(\{[^}]*\})?`).FindAllString(alert, -1)...)
	}
	grouping := regexp.MustCompile(`by \(([^)]+)\) \((?:rate\()?(dunlin_\w+)`)
	for _, groups := range grouping.FindAllStringSubmatch(strings.Join(slices.Concat(queries, alerts), "\n"), -1) {
		queries = append(queries, groups[2]+"{"+strings.ReplaceAll(groups[1], ",", `!="",`)+`!=""}`)
	}
	for _, query := range queries {
		// Only a real device has this one.
		if name, found := strings.CutPrefix(query, "dunlin_gpu_utilisation_ratio"); found {
			contains(t, shippedFile(t, "../../node/gpus.go"), `"gpu_utilisation_ratio"`)
			query = "dunlin_gpu_up" + name
		}
		must.Eventually(t, "there is data for "+query, func() bool {
			values, err := ask(query)
			must.Succeed(t, err)
			return len(values) > 0
		})
	}
	for _, alert := range alerts {
		_, err := ask(alert)
		must.Succeed(t, err)
	}

	pages, err := filepath.Glob("../../docs/*.md")
	must.Succeed(t, err)
	var manual strings.Builder
	for _, page := range pages {
		manual.WriteString(shippedFile(t, page))
	}
	for _, n := range nodes {
		text := get(n, "/metrics", bearer(token)).ok(t).body
		promtool(t, text, "check", "metrics")
		// Pages leave out the prefix that their metrics share.
		for _, name := range regexp.MustCompile(`# TYPE dunlin_(?:async_|tenant_|function_)?(\w+)`).FindAllStringSubmatch(text, -1) {
			if !strings.Contains(manual.String(), name[1]) {
				t.Errorf("the manual lacks %s", name[0][len("# TYPE "):])
			}
		}
	}
}

func TestAlertsFire(t *testing.T) {
	t.Parallel()
	needPrometheus(t)
	promtool(t, "", "check", "rules", monitoring+"alerts.yaml")
	promtool(t, "", "check", "config", prometheusConfig(t, t.TempDir(), "a-token", `"node:8080"`))
	promtool(t, "", "test", "rules", monitoring+"alerts_test.yaml")
}

func TestClientsCannotAddSeries(t *testing.T) {
	t.Parallel()
	_, nodes := form(t, settings{})
	n := nodes[0]
	call(n, "work").ok(t)
	awaitMetric(t, n, "calls_total", 1, `function="work"`)
	count := func() (tenants, others int) {
		m, err := n.Metrics(t.Context())
		must.Succeed(t, err)
		for series := range m {
			if strings.HasPrefix(series, "dunlin_tenant_used_ratio") {
				tenants++
			} else if strings.HasPrefix(series, "dunlin_") && !strings.HasPrefix(series, "dunlin_tenant_") {
				others++
			}
		}
		return tenants, others
	}
	_, before := count()
	const callers = 120
	for i := range callers {
		word := fmt.Sprint("x", i)
		call(n, word)
		call(n, "work", header("X-Dunlin-Task-Type", word))
		call(n, "work/"+word, header("X-Dunlin-Tenant", word+"/"+word)).ok(t)
	}
	must.Eventually(t, "the heaviest 100 tenants have series", func() bool { tenants, _ := count(); return tenants >= 100 })
	tenants, after := count()
	equal(t, "tenants' series", tenants, 100)
	equal(t, "other series", after, before)
	awaitMetric(t, n, "invalid_calls_total", 2*callers)
}
