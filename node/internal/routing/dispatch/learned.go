package dispatch

import (
	"encoding/json"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/learner"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// What a node has learned is kept in its data directory: one file for each
// policy that it has used, and one for the run times.
const (
	saveInterval   = 10 * time.Second
	learnedVersion = 1
	runTimesFile   = "run-times.json"
)

func policyFile(name string) string { return "policy-" + name + ".json" }

// savedRunTimes is keyed by function, then by the task type's name.
type savedRunTimes map[string]map[string]savedRunTime

type savedRunTime struct {
	MeanNS time.Duration `json:"mean_ns"`
	Spread float64       `json:"spread"`
}

// save writes what has been learned, if any call has ended since the last time.
// An idle node leaves its SD card alone.
func (d *Dispatcher) save() {
	d.changing.Lock()
	defer d.changing.Unlock()
	d.mu.Lock()
	unsaved := d.unsaved
	d.unsaved = false
	d.mu.Unlock()
	if unsaved {
		d.savePolicy()
		d.saveRunTimes()
	}
}

// savePolicy needs Dispatcher.changing.
func (d *Dispatcher) savePolicy() {
	if save := d.routing.adopted.Save; save != nil {
		save()
		return
	}
	state, err := d.exportPolicy()
	if err == nil {
		err = d.dir.Write(policyFile(d.routing.Policy), learnedVersion, json.RawMessage(state))
	}
	if err != nil && !errors.Is(err, learner.ErrStateless) {
		d.log.Warn("cannot save what the policy has learned", zap.Error(err))
	}
}

func (d *Dispatcher) saveRunTimes() {
	saved := savedRunTimes{}
	d.mu.Lock()
	for name, f := range d.functions {
		for i, t := range d.types {
			run := f.state.RunTime(i)
			if run.Mean == 0 {
				continue
			}
			if saved[name] == nil {
				saved[name] = map[string]savedRunTime{}
			}
			saved[name][t.Name] = savedRunTime{run.Mean, run.Spread}
		}
	}
	d.mu.Unlock()
	if err := d.dir.Write(runTimesFile, learnedVersion, saved); err != nil {
		d.log.Warn("cannot save the run times", zap.Error(err))
	}
}

func (d *Dispatcher) restorePolicy(name string, policy scheduler.Policy) error {
	var state json.RawMessage
	version, err := d.dir.Read(policyFile(name), learnedVersion, &state)
	if err == nil && version > 0 {
		if err = learner.Import(policy, state); err != nil && !errors.Is(err, learner.ErrNewerState) {
			err = errors.Join(datadir.ErrDamaged, err)
		}
	}
	return d.dir.SetAside(policyFile(name), err)
}

func (d *Dispatcher) restoreRunTimes() error {
	var saved savedRunTimes
	_, err := d.dir.Read(runTimesFile, learnedVersion, &saved)
	if err == nil {
		d.earlierRuns = saved
	}
	return d.dir.SetAside(runTimesFile, err)
}

// recall gives a function the run times of the node's earlier life, each once.
// Locked.
func (d *Dispatcher) recall(name string, f *function) {
	runs := make([]scheduler.RunTime, len(d.types))
	for i, t := range d.types {
		run := d.earlierRuns[name][t.Name]
		runs[i] = scheduler.RunTime{Mean: run.MeanNS, Spread: run.Spread}
		delete(d.earlierRuns[name], t.Name)
	}
	f.state.RestoreRunTimes(d.now(), runs)
}
