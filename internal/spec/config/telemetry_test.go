package config

import (
	"strings"
	"testing"
)

func TestTelemetrySettings(t *testing.T) {
	for text, want := range map[string]string{
		"http://127.0.0.1:4318": "http://127.0.0.1:4318/v1/traces", "https://collector/": "https://collector/v1/traces",
		"http://127.0.0.1:4318/otlp/v1/traces": "http://127.0.0.1:4318/otlp/v1/traces", "off": "",
	} {
		expect(t, mustLoad(t, "otlp_endpoint: "+text).OTLPEndpoint, want)
	}
	for text, want := range map[string]string{`"-"`: Stdout, "STDOUT": Stdout, "/dev/stdout": Stdout, "off": "", "false": "", "/var/log/a": "/var/log/a"} {
		expect(t, mustLoad(t, "access_log: "+text).AccessLog, want)
	}
	for variable, want := range map[string]string{
		"DUNLIN_OTLP_ENDPOINT=127.0.0.1:4318":            "write it like http://127.0.0.1:4318",
		"DUNLIN_OTLP_ENDPOINT=http://me:hush@127.0.0.1":  "OTEL_EXPORTER_OTLP_HEADERS",
		"DUNLIN_OTLP_ENDPOINT=http://127.0.0.1?key=hush": "query",
		"DUNLIN_TRACE_SAMPLE=10%":                        "from 0 to 1",
		"DUNLIN_TRACE_SAMPLE=NaN":                        "from 0 to 1",
		"DUNLIN_ACCESS_LOG=true":                         "give a path, or stdout",
	} {
		if _, err := Load(nil, []string{variable}, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s gives %v, not an error with %q and no secret", variable, err, want)
		}
	}
}
