package config

import (
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

func TestCoresOfAFunction(t *testing.T) {
	decode := func(keys string) (Function, error) {
		item, err := yamlfile.Parse("node.yaml", []byte("{name: f, "+keys+"}"))
		if err != nil {
			t.Fatal(err)
		}
		return decodeFunction(item, "/")
	}
	for text, want := range map[string]Cores{
		"1.5": {Min: 1.5, Max: 1.5}, "{max: 250m}": {Max: 0.25}, "null": {}, "{min: 1, percentile: p99.9}": {Min: 1, Percentile: 99.9},
	} {
		if f, err := decode("command: [x], sla: 1s, cores: " + text); err != nil || f.Cores != want {
			t.Errorf("%s: got %+v, %v", text, f.Cores, err)
		}
	}
	for keys, want := range map[string]string{
		"command: [x], cores: -1":                          "number of cores",
		"command: [x], cores: {max: NaN}":                  "number of cores",
		"command: [x], cores: {min: 2, max: 1}":            "above max",
		"command: [x], cores: {maxx: 1}":                   "max",
		"command: [x], cores: {percentile: 95}":            `needs an "sla"`,
		"command: [x], sla: 1s, cores: {percentile: 0.95}": "from 50 to 99.9",
		"url: 'http://localhost', cores: 1":                "cannot limit",
	} {
		if _, err := decode(keys); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}
