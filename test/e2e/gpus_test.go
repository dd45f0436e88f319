package e2e_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// telling answers with the word and its device. If the body names a file, it adds
// the word to FILE.log, and waits for FILE to exist.
func telling(word string) string {
	return fmt.Sprintf(`read gate; if [ -n "$gate" ]; then echo %[1]s >> "$gate.log"; until [ -e "$gate" ]; do sleep 0.02; done; fi
echo "%[1]s on ${CUDA_VISIBLE_DEVICES-unset}"`, word)
}

func gpuOnly(name, memory string) settings {
	return script(name, telling(name), settings{"gpu": settings{"memory": memory}})
}

func bothVariants(name, memory string) settings {
	return script(name, telling("cpu"), settings{"gpu": settings{"memory": memory, "command": []string{"/bin/sh", "-c", telling("gpu")}}})
}

func TestADeviceIsShared(t *testing.T) {
	t.Parallel()
	for policy, order := range map[string]string{"round-robin": "a b a a", "longest-queue": "a a a b", "need": "b a a a"} {
		t.Run(policy, func(t *testing.T) {
			c, nodes := form(t, settings{"gpus": "7=4GiB", "gpu_policy": policy, "gpu_alpha": 0.5, "functions": []settings{
				merged(gpuOnly("a", "1GiB"), settings{"sla": "1h"}), gpuOnly("b", "1GiB"), bothVariants("both", "1GiB"),
			}})
			n, gate := nodes[0], filepath.Join(c.Dir, "gate")
			must.Eventually(t, "the variant serves", func() bool { return call(n, "both").ok(t).body == "gpu on 7\n" })
			awaitMetric(t, n, "gpu_running_calls", 0)
			gated := body([]byte(gate))
			replies := []<-chan reply{goCall(n, "both", gated)}
			awaitMetric(t, n, "gpu_running_calls", 1)
			answers(t, "both", "cpu on", n)

			ctx, leave := context.WithCancel(t.Context())
			left := goCall(n, "b", under(ctx))
			awaitMetric(t, n, "gpu_queued_calls", 1)
			leave()
			receive(t, "the end of the call that left", left)
			awaitMetric(t, n, "gpu_queued_calls", 0)

			for i, name := range []string{"a", "a", "a", "b"} {
				replies = append(replies, goCall(n, name, gated))
				awaitMetric(t, n, "gpu_queued_calls", i+1)
			}
			must.Succeed(t, os.WriteFile(gate, nil, 0o600))
			for _, done := range replies {
				contains(t, receive(t, "a reply", done).ok(t).body, " on 7")
			}
			log, err := os.ReadFile(gate + ".log")
			must.Succeed(t, err)
			equal(t, "the order", strings.Join(lines(string(log)), " "), "gpu "+order)
			awaitMetric(t, n, "gpu_running_calls", 0)
			awaitMetric(t, n, "variant_calls_total", 3, `function="a"`, `variant="gpu"`)
			equal(t, "free memory", metric(t, n, "gpu_free_bytes"), 1<<30)
		})
	}
}

func TestAWaitForADeviceEndsAtTheTimeout(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, settings{"gpus": "0=2GiB", "functions": []settings{
		gpuOnly("long", "1GiB"), merged(gpuOnly("brief", "1GiB"), settings{"timeout": "300ms", "idempotent": true}), gpuOnly("large", "1GiB"),
	}})
	n, gate := nodes[0], filepath.Join(c.Dir, "gate")
	done := goCall(n, "long", body([]byte(gate)))
	awaitMetric(t, n, "gpu_running_calls", 1)
	call(n, "brief").fails(t, http.StatusGatewayTimeout, httperr.Timeout)
	must.Succeed(t, os.WriteFile(gate, nil, 0o600))
	receive(t, "the reply", done).ok(t)
	awaitMetric(t, n, "running_calls", 0)
	contains(t, c.as(t, n).succeeds("nodes"), "large takes no calls on a GPU: it needs 1.0 GiB on a GPU but the node's roomiest has 0 B free")
}

func TestPlacementOnGPUs(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, host(settings{"memory": "8GiB", "gpus": "off"}), host(settings{"gpus": "GPU-a=4GiB"}))
	plain, u := nodes[0], c.as(t, nodes[0])
	instance := func(a adminapi.App) adminapi.Instance { return a.Functions[0].Instances[0] }

	first := instance(u.deploy("first", merged(gpuOnly("first", "3GiB"), settings{"sla": "1m"})))
	equal(t, "its place", first.Node+" "+first.GPU, "n1 GPU-a")
	answers(t, "first", "first on GPU-a", nodes...)
	if table := lines(u.succeeds("nodes")); !slices.ContainsFunc(table, func(row string) bool {
		return strings.Join(strings.Fields(row), " ") == "n1 GPU-a declared 4.0 GiB 1.0 GiB - 0 0 first"
	}) {
		t.Errorf("the device is missing from %q", table)
	}

	u.succeeds("deploy", u.manifest("second", gpuOnly("second", "2GiB")), "--no-wait")
	awaitApp(t, plain, "second", "is pending", func(a adminapi.App) bool { return len(a.Functions[0].Pending) > 0 })
	contains(t, u.succeeds("apps", "second"), "needs 2 GiB on a GPU but the roomiest eligible one has 1 GiB free")
	u.succeeds("kill", "first")
	awaitSettled(t, plain, "second")
	answers(t, "second", "second on GPU-a", plain)

	// The new revision's variant has room only once the old one has gone.
	for _, version := range []string{"1", "2"} {
		u.deploy("both", merged(bothVariants("both", "2GiB"), release(version)))
		must.Eventually(t, "the variant serves", func() bool { return call(plain, "both").ok(t).body == "gpu on GPU-a\n" })
	}
	u.succeeds("pause", "both")
	u.succeeds("resume", "both")
	must.Eventually(t, "the variant serves again", func() bool { return call(plain, "both").body == "gpu on GPU-a\n" })

	u.succeeds("migrate", "both", "--to", "n0")
	answers(t, "both", "cpu on", plain)
	contains(t, u.succeeds("apps", "both"), "both on n0 takes no calls on a GPU: the node has none")
	contains(t, u.fails("migrate", "second", "--to", "n0"), "it needs a GPU")
	awaitMetric(t, nodes[1], "gpu_free_bytes", 2<<30)
}
