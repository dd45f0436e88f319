package dispatch

import (
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/scheduler"
)

const (
	saveInterval    = 10 * time.Second
	runTimesVersion = 1
	runTimesFile    = "run-times.json"
)

// savedRunTimes is keyed by function, then by the task type's name.
type savedRunTimes map[string]map[string]savedRunTime

type savedRunTime struct {
	MeanNS time.Duration `json:"mean_ns"`
	Spread float64       `json:"spread"`
}

// save writes what has been learned, if any call has ended since the last time.
// An idle node leaves its SD card alone.
func (d *Dispatcher) save() {
	saved := savedRunTimes{}
	d.mu.Lock()
	if !d.unsaved {
		d.mu.Unlock()
		return
	}
	d.unsaved = false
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
	d.Policy.Save()
	if err := d.dir.Write(runTimesFile, runTimesVersion, saved); err != nil {
		d.log.Warn("cannot save the run times", zap.Error(err))
	}
}

func restoreRunTimes(dir *datadir.Dir) (saved savedRunTimes, err error) {
	if _, err = dir.Read(runTimesFile, runTimesVersion, &saved); err != nil {
		return nil, dir.SetAside(runTimesFile, err)
	}
	return saved, nil
}

// recall gives a function the run times of the node's earlier life, each once.
// Locked.
func (s savedRunTimes) recall(now time.Duration, name string, f *function, types []scheduler.TaskType) {
	runs := make([]scheduler.RunTime, len(types))
	for i, t := range types {
		run := s[name][t.Name]
		runs[i] = scheduler.RunTime{Mean: run.MeanNS, Spread: run.Spread}
		delete(s[name], t.Name)
	}
	f.state.RestoreRunTimes(now, runs)
}
