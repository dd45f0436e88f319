package manifest

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
)

func TestGPUVariants(t *testing.T) {
	app := packed(t, `app: a
functions:
- {name: both, command: [./f], files: build, mode: exec, env: {A: 1, B: 1}, gpu: {image: cuda, env: {B: 2}, memory: 2GiB, host_memory: 1GiB}}
- {name: only, command: [cat], gpu: {memory: 1GiB}}
- {name: alone, gpu: {image: cuda, port: 81, memory: 1GiB}}
`)
	both, only, alone := app.Functions[0], app.Functions[1], app.Functions[2]
	v := both.OnGPU()
	expect(t, []any{v.Image, v.Port, v.Mode, v.Memory, len(v.Command), len(v.Files)}, []any{"cuda", 8080, "http", int64(1 << 30), 0, 0})
	expect(t, []map[string]string{v.Env, both.Env}, []map[string]string{{"A": "1", "B": "2"}, {"A": "1", "B": "1"}})
	expect(t, []bool{both.GPU.Only(), only.GPU.Only(), alone.GPU.Only()}, []bool{false, true, true})
	expect(t, []any{only.OnGPU().Command, alone.OnGPU().Image, alone.OnGPU().Port}, []any{[]string{"cat"}, "cuda", 81})

	text, _ := json.Marshal(app)
	again, err := ParseJSON(text)
	expect(t, err, nil)
	expect(t, again, app)
}

func TestEveryPartOfAVariantChangesTheHash(t *testing.T) {
	hashes := map[string]bool{}
	variants := []config.GPU{{}, {Memory: 1}, {HostMemory: 1}, {Port: 1}, {Image: "x"}, {Command: []string{"x"}}, {Env: map[string]string{"x": ""}}}
	for _, g := range variants {
		hashes[Function{GPU: g}.InstanceHash()] = true
	}
	expect(t, len(hashes), len(variants))
}

func TestBadGPUVariants(t *testing.T) {
	const cat = "command: [cat], "
	for keys, want := range map[string]string{
		cat + "gpu: true":                                           "give a mapping",
		cat + "gpu: {}":                                             "how much of the device's memory",
		cat + "gpu: {memroy: 1GiB}":                                 `did you mean "memory"`,
		cat + "gpu: {memory: 1GiB, port: 80}":                       `"port" applies only`,
		cat + "gpu: {memory: 1GiB, host_memory: 1GiB}":              `"host_memory" applies only`,
		cat + "gpu: {memory: 1GiB, image: Cuda}":                    "not an image's name",
		cat + "gpu: {memory: 1GiB, command: [./x]}":                 `gpu: "./x" is relative`,
		cat + "gpu: {memory: 1GiB, env: {PORT: 1}}":                 "the node sets PORT",
		cat + "gpu: {memory: 1GiB}, env: {CUDA_VISIBLE_DEVICES: 0}": "the node chooses the device",
		cat + "gpu: {memory: 1GiB, command: [x]}, stateful: true":   "would each have a state",
		"gpu: {memory: 1GiB, command: [./x]}":                       `gpu: "./x" is relative`,
		"gpu: {memory: 1GiB}":                                       `needs a "command"`,
		"gpu: {memory: 1GiB}, url: 'http://a'":                      `does not go with "url"`,
	} {
		if _, err := load(t, "app: a\nfunctions:\n- {name: f, "+keys+"}"); !strings.Contains(fmt.Sprint(err), want) || !strings.Contains(fmt.Sprint(err), ":3:") {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
	_, err := ParseJSON([]byte(`{"app": "a", "functions": [{"name": "f", "command": ["cat"], "gpu": {"memory": -1}}]}`))
	expect(t, strings.Contains(fmt.Sprint(err), "gpu: give memory"), true)
}
