package config

// OpenFaaSSettings are part of a Node.
type OpenFaaSSettings struct{}

var openfaasSettings = []setting{}
