package jobs

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

// meters have no label that a user chooses.
type meters struct {
	jobs, runs   *prometheus.CounterVec
	reduced, cut prometheus.Counter
	planning     prometheus.Histogram
}

func newMeters(s *Service) *meters {
	register := promauto.With(s.Metrics)
	counter := func(name, help string) prometheus.CounterOpts { return prometheus.CounterOpts{Name: name, Help: help} }
	byOutcome := func(name, help string, outcomes ...string) *prometheus.CounterVec {
		vector := register.NewCounterVec(counter(name, help), []string{"outcome"})
		for _, outcome := range outcomes {
			vector.WithLabelValues(outcome)
		}
		return vector
	}
	gauge := func(name, help string, value func() int64) {
		register.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("dunlin_job_store_bytes", "Inputs and outputs of the jobs that this node coordinates.", func() (bytes int64) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, l := range s.ledgers {
			bytes += l.used.Load()
		}
		return bytes
	})
	gauge("dunlin_job_tasks_waiting", "Tasks of this node's jobs that wait for room.", func() (tasks int64) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, j := range s.active {
			tasks += int64(j.waiting())
		}
		return tasks
	})
	gauge("dunlin_job_tasks_running", "Tasks running on this node.", func() int64 {
		tasks, _ := s.worker.load()
		return int64(tasks)
	})
	gauge("dunlin_job_memory_granted_bytes", "Memory granted to the tasks on this node.", func() int64 {
		_, memory := s.worker.load()
		return memory
	})
	return &meters{
		jobs: byOutcome("dunlin_jobs_total", "Jobs of this node that have ended.", adminapi.JobDone, adminapi.JobFailed, adminapi.JobCancelled),
		runs: byOutcome("dunlin_job_runs_total", "Runs of the tasks of this node's jobs.",
			runDone, runFailed, runOOM, runLost, runRefused, runStopped),
		reduced: register.NewCounter(counter("dunlin_job_elastic_runs_total", "Tasks done with less memory than they asked for.")),
		cut:     register.NewCounter(counter("dunlin_job_plans_cut_total", "Plans whose look-ahead ran out of job_lookahead.")),
		planning: register.NewHistogram(prometheus.HistogramOpts{
			Name: "dunlin_job_plan_seconds", Help: "Time taken to choose grants.", Buckets: prometheus.ExponentialBuckets(1e-4, 4, 8),
		}),
	}
}
