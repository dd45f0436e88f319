package config

// AsyncSettings are part of a Node.
type AsyncSettings struct{}

var asyncSettings = []setting{}
