package host

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/sys/periodic"
	"github.com/dunlin-faas/dunlin/node/internal/compute/instance"
)

// sampleHeader names the CSV's columns. A later release only appends to them.
var sampleHeader = []string{"time", "node_id", "scope", "app", "function", "instance", "cpu_cores", "cpu_seconds", "memory_bytes"}

// sampler measures the machine and every instance, for placement, for scaling
// and perhaps for a file.
type sampler struct {
	*Host
	file *os.File // nil unless samples are logged
	// at is the time of the last sample. These two hold totals as of then.
	at     time.Time
	cpu    map[string]time.Duration // by replica ID
	demand map[string]time.Duration // by function
	warned bool
}

func (h *Host) startSampling() error {
	s := &sampler{Host: h, at: time.Now()}
	if path := h.Config.SamplesFile; path != "" {
		var err error
		if s.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err != nil {
			return fmt.Errorf("samples_file: %w", err)
		}
	}
	h.background.Go(func() {
		defer s.file.Close()
		periodic.Run(h.alive, h.Config.SamplesInterval, s.sample)
	})
	return nil
}

// subject is one thing to measure: a run, or if that is nil the machine.
type subject struct {
	app, function, id string
	running           *instance.Instance
	run               *run
}

func (s *sampler) subjects() (list []subject) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, replicas := range s.functions {
		for _, i := range replicas {
			// Nothing but the file needs a configured function's samples.
			if r := i.main; r != nil && r.running != nil && !r.floats && (i.origin == deployed || s.file != nil) {
				list = append(list, subject{i.App, i.Name, i.id, r.running, r})
			}
		}
	}
	return list
}

func (s *sampler) sample() {
	now, subjects := time.Now(), s.subjects()
	if len(subjects) == 0 && s.file == nil {
		s.mu.Lock()
		s.at, s.available = now, -1
		s.mu.Unlock()
		return
	}
	span, cpu, demand := now.Sub(s.at).Seconds(), map[string]time.Duration{}, map[string]time.Duration{}
	row := func(scope string, of subject, used time.Duration, memory int64) []string {
		cores := ""
		if before, known := s.cpu[of.id]; known && used >= before {
			cores = strconv.FormatFloat((used-before).Seconds()/span, 'f', 3, 64)
		}
		cpu[of.id] = used
		return []string{
			now.UTC().Format("2006-01-02T15:04:05.000Z"), s.NodeID, scope, cell(of.app), cell(of.function), cell(of.id),
			cores, strconv.FormatFloat(used.Seconds(), 'f', 3, 64), strconv.FormatInt(memory, 10),
		}
	}
	m := measureMachine()
	rows := [][]string{row("node", subject{}, m.cpu, m.total-m.available)}
	ctx, cancel := context.WithTimeout(s.alive, 10*time.Second)
	defer cancel()
	for _, of := range subjects {
		usage, err := of.running.Usage(ctx)
		if err == nil {
			rows = append(rows, row("instance", of, usage.CPU, usage.Memory))
		}
		if of.run.of.origin == deployed {
			demand[of.function], _ = s.Dispatcher.Meters.Demand(of.function)
			inFlight := 0.0
			if before, known := s.demand[of.function]; known {
				inFlight = max(0, (demand[of.function]-before).Seconds()/span)
			}
			s.record(of, usage, err, inFlight)
		}
	}
	spare := m.spare(s.Config.Memory)
	s.mu.Lock()
	if m.total > 0 {
		s.available = spare
	}
	s.mu.Unlock()
	s.at, s.cpu, s.demand = now, cpu, demand
	s.write(rows)
}

func (s *sampler) record(of subject, usage instance.Usage, usageErr error, inFlight float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, r := of.run.of, of.run
	if i.main != r {
		return
	}
	if i.inFlight = inFlight; usageErr != nil {
		return
	}
	// The death of a server is reported when it happens. This is for a worker or a
	// call's process, which the instance survives.
	if usage.OOMKills > r.oomKillsReported {
		failure := &instance.Failure{Cause: errors.New("one of its processes was killed")}
		failure.BlameMemory(i.Memory)
		s.noteFailure(i, failure)
	}
	r.usage, r.oomKillsReported = usage, max(r.oomKillsReported, usage.OOMKills)
	s.reservations.Measure(r.id, usage.Memory)
}

// cell keeps a spreadsheet from reading a name as a formula. Of the signs that
// start one, a name can hold only the minus.
func cell(name string) string {
	if name != "" && name[0] == '-' {
		return "'" + name
	}
	return name
}

func (s *sampler) write(rows [][]string) {
	if s.file == nil {
		return
	}
	// Looking each time lets logrotate truncate the file.
	if info, err := s.file.Stat(); err == nil && info.Size() == 0 {
		rows = append([][]string{sampleHeader}, rows...)
	}
	err := csv.NewWriter(s.file).WriteAll(rows)
	if err != nil && !s.warned {
		s.Log.Warn("cannot write to samples_file", zap.Error(err))
	}
	s.warned = err != nil
}
