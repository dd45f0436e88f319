package config

// LimitsSettings are part of a Node.
type LimitsSettings struct{}

var limitsSettings = []setting{}
