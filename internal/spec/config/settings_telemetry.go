package config

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// Stdout is the value of TelemetrySettings.AccessLog that is not a path.
const Stdout = "stdout"

// TelemetrySettings are part of a Node.
type TelemetrySettings struct {
	// OTLPEndpoint is the whole URL that spans are posted to, or empty for no tracing.
	OTLPEndpoint string
	TraceSample  float64
	// AccessLog is an absolute path, Stdout, or empty for none.
	AccessLog      string
	TelemetryQueue int
}

var telemetrySettings = []setting{
	{"otlp_endpoint", "", "OTLP/HTTP collector for traces, such as http://127.0.0.1:4318; without a path it gets /v1/traces (default: no tracing)",
		plain("url", optional(parseCollector), func(n *Node) *string { return &n.OTLPEndpoint })},
	{"trace_sample", "0.01", "share of calls that are traced, from 0 to 1; a call with a traceparent follows its flag instead",
		plain("share", parseSample, func(n *Node) *float64 { return &n.TraceSample })},
	{"access_log", "", "file that gets a line of JSON for each call, or stdout (default: none)",
		located("path", parseAccessLog, func(n *Node) *string { return &n.AccessLog })},
	{"telemetry_queue", "8192", "spans, and lines of the access log, that may wait to be written, 16 to 1,048,576",
		count(16, 1<<20, func(n *Node) *int { return &n.TelemetryQueue })},
}

// parseCollector adds OTLP's path to a URL that has none.
func parseCollector(text string) (string, error) {
	if on, err := yamlfile.ParseBool(text); err == nil && !on {
		return "", nil
	}
	u, err := url.Parse(text)
	// The text is not quoted, since it may hold a password.
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("not an http or https URL; write it like http://127.0.0.1:4318")
	}
	if u.User != nil {
		return "", errors.New("the URL may hold no user or password; put credentials in OTEL_EXPORTER_OTLP_HEADERS")
	}
	if text, err = parseFunctionURL(text); err == nil && strings.Trim(u.Path, "/") == "" {
		text += "/v1/traces"
	}
	return text, err
}

func parseSample(text string) (float64, error) {
	if share, err := strconv.ParseFloat(text, 64); err == nil && share >= 0 && share <= 1 {
		return share, nil
	}
	return 0, fmt.Errorf("%.80q is not a share from 0 to 1; 0.01 is one call in a hundred", text)
}

// parseAccessLog does not take on or off for the name of a file.
func parseAccessLog(text, dir string) (string, error) {
	switch on, err := yamlfile.ParseBool(text); {
	case text == "-" || text == "/dev/stdout" || strings.EqualFold(text, Stdout):
		return Stdout, nil
	case err == nil && on || strings.EqualFold(text, "stderr"):
		return "", fmt.Errorf("%.80q names no file; give a path, or stdout", text)
	case err == nil || strings.EqualFold(text, "none"):
		return "", nil
	}
	return ParsePath(text, dir)
}
