package config

// TelemetrySettings are part of a Node.
type TelemetrySettings struct{}

var telemetrySettings = []setting{}
