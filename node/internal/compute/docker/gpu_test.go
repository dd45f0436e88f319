package docker

import (
	"reflect"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

func TestOnlyAContainerWithAGPUAsksForADevice(t *testing.T) {
	for gpu, want := range map[string][]container.DeviceRequest{
		"": nil, "GPU-a": {{DeviceIDs: []string{"GPU-a"}, Capabilities: [][]string{{"gpu"}}}},
	} {
		s := &Service{engine: new(Engine), spec: Spec{Device: gpu}}
		if got := s.configure(client.ImageInspectResult{}).HostConfig.DeviceRequests; !reflect.DeepEqual(got, want) {
			t.Errorf("for %q, got %+v", gpu, got)
		}
	}
}
