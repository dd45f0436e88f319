package config

// JobsSettings are part of a Node.
type JobsSettings struct{}

var jobsSettings = []setting{}
