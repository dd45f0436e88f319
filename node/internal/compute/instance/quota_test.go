package instance

import (
	"errors"
	"testing"
	"time"

	"github.com/moby/moby/client"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

var tight = Quota{Cores: 0.05, Period: 50 * time.Millisecond}

func (s started) throttles(state State, target string) {
	s.t.Helper()
	if got := must.Get(s.SetQuota(s.t.Context(), tight)); got != tight {
		s.t.Fatalf("the quota is %v", got)
	}
	must.Eventually(s.t, "it is throttled", func() bool {
		call(state, target)
		return must.Get(s.Usage(s.t.Context())).Throttled > 0
	})
}

func TestQuotaThrottlesAProcess(t *testing.T) {
	i := start(t, newRuntime(t, Options{Cgroups: config.Auto}), role("server"))
	i.throttles(i.ready(), "/spin")

	i = start(t, newRuntime(t, Options{Cgroups: config.Off}), role("server"))
	i.ready()
	if _, err := i.SetQuota(t.Context(), tight); !errors.Is(err, ErrNoQuotas) {
		t.Errorf("without cgroups: %v", err)
	}
}

func TestQuotaThrottlesAContainerAndIsLiftedAfterAdoption(t *testing.T) {
	spec, options := withImage(t, dockertest.Image{})
	r := newRuntime(t, options)
	i := start(t, r, spec)
	i.throttles(i.ready(), "/allocate?bytes=20000000")
	inDocker := func() int64 {
		id := dockertest.Containers(t, spec.Image)[0].ID
		return must.Get(dockertest.Require(t).ContainerInspect(t.Context(), id, client.ContainerInspectOptions{})).Container.HostConfig.CPUQuota
	}
	if got := inDocker(); got != 2500 || !r.Capabilities().ContainerCPU {
		t.Errorf("Docker has the quota %d", got)
	}
	i.Detach()
	i = start(t, r, spec)
	i.ready()
	if got := must.Get(i.SetQuota(t.Context(), Quota{})); got.Cores != 0 || inDocker() > 0 {
		t.Errorf("the quota is still %v", got)
	}
}
