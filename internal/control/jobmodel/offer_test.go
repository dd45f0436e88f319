package jobmodel

import (
	"encoding/json"
	"os"
	"slices"
	"testing"
)

type offerVector struct {
	MB      int64 `json:"mb"`
	Runtime int64 `json:"runtime_ms"`
}

type taskVector struct {
	Model    string
	IB       float64
	Duration int64 `json:"duration_ms"`
}

func (v taskVector) penalty() Penalty {
	return Penalty{Model(max(slices.Index(ModelNames, v.Model), 0)), v.IB}
}

func TestReferencePenaltiesAndOffers(t *testing.T) {
	var vectors struct {
		Penalties []struct {
			taskVector
			Ideal   int64 `json:"ideal_mb"`
			Given   int64 `json:"given_mb"`
			Runtime int64 `json:"runtime_ms"`
		}
		Allocations []struct {
			taskVector
			Note           string
			Greedy, SmartG *offerVector
			IsMaster       bool     `json:"is_master"`
			FreeMB         int64    `json:"free_mb"`
			FreeCores      int64    `json:"free_cores"`
			MB             int64    `json:"task_mb"`
			Cores          int64    `json:"task_cores"`
			Assume         float64  `json:"overestimate_assume"`
			Pool           *float64 `json:"elastic_pool"`
			Node           int32    `json:"node_number"`
			Nodes          int      `json:"node_count"`
		}
	}
	data, err := os.ReadFile("testdata/elastic.json")
	if err == nil {
		err = json.Unmarshal(data, &vectors)
	}
	if err != nil || len(vectors.Penalties) == 0 || len(vectors.Allocations) == 0 {
		t.Fatal("no vectors:", err)
	}
	for _, v := range vectors.Penalties {
		if got := v.penalty().Runtime(v.Ideal, v.Given, v.Duration); got != v.Runtime {
			t.Errorf("%+v: got %d", v, got)
		}
	}
	for _, v := range vectors.Allocations {
		for scheduler, want := range map[Scheduler]*offerVector{Greedy: v.Greedy, SmartG: v.SmartG} {
			cfg := Config{Scheduler: scheduler, Granule: 100, Assume: v.Assume, Pool: 100, Nodes: slices.Repeat([]Resources{{v.FreeMB, v.FreeCores}}, v.Nodes)}
			if v.Pool != nil {
				cfg.Pool = *v.Pool
			}
			class := Class{Resources: Resources{v.MB, v.Cores}, Count: 1, Duration: v.Duration, Penalty: v.penalty()}
			if v.IsMaster {
				class.Kind = Master
			}
			s := newState(&cfg)
			got, ok := s.offer(v.Node-1, s.admit(&plan{Job: &Job{}, classes: []Class{class}}, 0))
			if ok != (want != nil) || ok && got != Offer(*want) {
				t.Errorf("%s, %s: got %v %v, want %v", v.Note, SchedulerNames[scheduler], got, ok, want)
			}
		}
	}
}

func TestPenaltiesOutsideTheirTables(t *testing.T) {
	for model := NoModel; model <= SparkWC; model++ {
		if got := (Penalty{model, 2}).Runtime(1000, 5000, 700); got != 700 {
			t.Errorf("%s gives %d with memory to spare", ModelNames[model], got)
		}
	}
	if got := (Penalty{SparkWC, 2}).Runtime(10000, 100, 1000); got != 2303 {
		t.Errorf("below its first entry, SPARKWC gives %d", got)
	}
}

func TestScores(t *testing.T) {
	jobs := []job{{arrived: 5, ended: 45}, {arrived: 10, ended: 20}, {arrived: 30, ended: 60}, {arrived: 30, ended: 50}}
	for metric, want := range []float64{100, 55, 25, 35, 40, 40} {
		if got := Metric(metric).score(jobs); got != want {
			t.Errorf("%s is %v, want %v", MetricNames[metric], got, want)
		}
	}
}

func TestTimelineTakesThePeakOfEachDimension(t *testing.T) {
	line := timeline{{
		{Resources{300, 1}, 0, 10, 20}, {Resources{400, 1}, 0, 20, 25}, {Resources{100, 5}, 0, 30, 40},
		{Resources{9000, 9}, 1, 10, 40}, {Resources{9000, 9}, 0, 9, 40}, {Resources{9000, 9}, 0, 35, 40},
	}}
	if got := line.peak(0, 0, 10, 35); got != (Resources{700, 5}) {
		t.Error(got)
	}
}
