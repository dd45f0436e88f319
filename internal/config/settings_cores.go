package config

// CoresSettings are part of a Node.
type CoresSettings struct{}

var coresSettings = []setting{}
