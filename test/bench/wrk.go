package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// wrkTotals prints the totals in a form that is easy to read back. nginx answers
// only 200, and a balancer's own errors are 400 or more, which wrk counts.
const wrkTotals = `function done(summary, latency)
  local e = summary.errors
  io.write(string.format("totals %d %d %d %d %d %d\n", summary.requests, e.status, e.connect + e.read + e.write + e.timeout,
    summary.duration, latency:percentile(50), latency:percentile(99)))
end
`

// wrkUpload makes each call a POST with a body of that many bytes.
func wrkUpload(size int) string {
	return fmt.Sprintf("wrk.method = \"POST\"\nwrk.body = string.rep(\"x\", %d)\n", size)
}

// wrkSpread draws each call's function and tenant at random. The requests are
// made beforehand, so wrk does the same work however many there are of each.
func wrkSpread(functions, tenants int) string {
	return fmt.Sprintf(`local requests, next = {}, 0
function init()
  math.randomseed(1)
  for i = 1, 20000 do
    local tenant = math.random(%d) - 1
    local name = string.format("project-%%03d/user-%%04d", math.floor(tenant / 10), tenant)
    requests[i] = wrk.format("GET", string.format("/function/work-%%03d", math.random(%d) - 1), {["X-Dunlin-Tenant"] = name})
  end
end
function request()
  next = next %% #requests + 1
  return requests[next]
end
`, tenants, functions)
}

// wrk is Debian's closed-loop load generator, with a folder for its scripts.
type wrk struct{ program, dir string }

// tally is the result of one run of wrk. Only calls that got a 200 are good.
type tally struct {
	good, bad        float64
	length, p50, p99 time.Duration
}

func (w wrk) run(ctx context.Context, url, script string, connections int, length time.Duration) (tally, error) {
	path := filepath.Join(w.dir, "wrk.lua")
	if err := os.WriteFile(path, []byte(script+wrkTotals), 0o600); err != nil {
		return tally{}, err
	}
	output, err := exec.CommandContext(ctx, w.program, "-t1", fmt.Sprintf("-c%d", connections),
		fmt.Sprintf("-d%ds", length/time.Second), "--timeout", "10s", "-s", path, url).CombinedOutput()
	if err != nil {
		return tally{}, fmt.Errorf("wrk: %w: %s", err, output)
	}
	var answered, refused, broken float64
	var micros, p50, p99 time.Duration
	_, line, _ := strings.Cut(string(output), "totals ")
	if _, err := fmt.Sscan(line, &answered, &refused, &broken, &micros, &p50, &p99); err != nil {
		return tally{}, fmt.Errorf("cannot read wrk's totals: %w: %s", err, output)
	}
	if answered <= refused {
		return tally{}, fmt.Errorf("no call got a 200:\n%s", output)
	}
	return tally{answered - refused, refused + broken, micros * time.Microsecond, p50 * time.Microsecond, p99 * time.Microsecond}, nil
}
