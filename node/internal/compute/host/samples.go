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
	at          time.Time
	cpu, demand map[string]time.Duration // by replica ID
	idle        time.Duration
	warned      bool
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
		s.at, s.available, s.idle, s.busyCores = now, -1, 0, 0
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
	var used float64
	for _, of := range subjects {
		usage, err := of.running.Usage(ctx)
		if err == nil {
			rows = append(rows, row("instance", of, usage.CPU, usage.Memory))
		}
		cores := growth(s.cpu, cpu, of.id) / span
		if used += cores; of.run.of.origin == deployed {
			demand[of.id], _ = of.run.of.calls.Demand()
			s.record(of, usage, err, growth(s.demand, demand, of.id)/span, cores)
		}
	}
	// Other programs count too, as far as they leave fewer idle than the node may use.
	if s.idle > 0 {
		used = max(used, s.Cores()-(m.idle-s.idle).Seconds()/span)
	}
	spare := m.spare(s.Config.Memory)
	s.mu.Lock()
	s.busyCores, s.idle = used, m.idle
	if m.total > 0 {
		s.available = spare
	}
	s.mu.Unlock()
	s.at, s.cpu, s.demand = now, cpu, demand
	s.write(rows)
}

// growth is the seconds by which a total has grown, or 0 if that is not known.
func growth(before, now map[string]time.Duration, id string) float64 {
	if was, known := before[id]; known {
		return max(0, (now[id] - was).Seconds())
	}
	return 0
}

func (s *sampler) record(of subject, usage instance.Usage, usageErr error, inFlight, cores float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, r := of.run.of, of.run
	if i.main != r {
		return
	}
	if i.inFlight, i.cores = inFlight, cores; usageErr != nil {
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
