package config

// SharesSettings are part of a Node.
type SharesSettings struct{}

var sharesSettings = []setting{}
