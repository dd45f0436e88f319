package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestGPUSettings(t *testing.T) {
	expect(t, mustLoad(t, "").GPUsSettings, GPUsSettings{GPUPolicy: "need", GPUAlpha: 1, GPUCalls: 1})
	expect(t, mustLoad(t, "gpus: false").GPUs, GPUs{Off: true})
	expect(t, mustLoad(t, "gpus: 0=8GiB, GPU-ab-12 = 1Mi\ngpu_policy: longest_queue", "--gpu-alpha=0.5").GPUsSettings, GPUsSettings{
		GPUs: GPUs{Declared: []DeclaredGPU{{"0", 8 << 30}, {"GPU-ab-12", 1 << 20}}}, GPUPolicy: "longest-queue", GPUAlpha: 0.5, GPUCalls: 1,
	})
	for text, want := range map[string]string{
		"gpus: 2": "as in 0=8GiB", "gpus: 0=1GiB,0=2GiB": "listed twice", "gpus: 0=8": "device 0:", "gpus: a b=1GiB": "not auto, off or a device",
		"gpu_alpha: NaN": "from 0 to 1", "gpu_policy: fifo": "round-robin", "gpu_calls: 0": "gpu_calls",
	} {
		if _, err := load(t, text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
