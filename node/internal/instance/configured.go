package instance

import "github.com/dunlin-faas/dunlin/internal/config"

// SpecOf describes the instance of a function in the node's configuration.
func SpecOf(id string, f config.Function) Spec {
	return Spec{
		ID: id, Name: f.Name, URL: f.URL, Command: f.Command, Mode: f.Mode, Env: f.Env, Dir: f.Dir,
		ReadyPath: f.ReadyPath, StartTimeout: f.StartTimeout, SLA: f.SLA, Cores: f.Cores,
	}
}
