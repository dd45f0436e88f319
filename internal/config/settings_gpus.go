package config

// GPUsSettings are part of a Node.
type GPUsSettings struct{}

var gpusSettings = []setting{}
