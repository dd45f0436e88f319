package jobsim

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
)

// fuzzFile hands read a file. An error must say where it is.
func fuzzFile(f *testing.F, seeds []string, read func(t *testing.T, path string) error) {
	for _, seed := range append(seeds, "", "[]", "null", "{", strings.Repeat(`{"a":`, 20_000)) {
		f.Add(seed)
	}
	path := filepath.Join(f.TempDir(), "input")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := read(t, path); err != nil && !strings.HasPrefix(err.Error(), path+":") {
			t.Fatalf("the error does not name the file: %v", err)
		}
	})
}

func FuzzReadTrace(f *testing.F) {
	const first = `{"job.id":"job_0","job.start.ms":1,"job.tasks":[{"c.nr":3,"c.dur":64000,"c.mem":6200,"c.prio":20,"c.type":"map"}]}`
	const second = `{"job.id":"job_1","job.start.ms":"job_0","job.tasks":[{"c.nr":"1","c.dur":1,"c.mem":100,"c.prio":1,"c.type":"reduce","c.penalty":"step","c.ib":2}]}`
	fuzzFile(f, []string{first + "\n" + second, first + first, strings.Replace(first, "6200", `"NaN"`, 1)}, func(t *testing.T, path string) error {
		jobs, err := readTrace(path, jobmodel.Penalty{})
		if err != nil {
			return err
		}
		seen, tasks := map[int64]bool{}, 0
		for _, job := range jobs {
			for _, c := range job.Classes {
				if tasks += c.Count; c.Count < 1 || c.Duration < 0 || c.MB < granule || c.MB > maxMB || c.Cores < 1 || c.Penalty.Check() != nil {
					t.Fatalf("the class %+v cannot be run", c)
				}
			}
			if seen[job.Number] || job.Start < 0 || len(job.Classes) == 0 || tasks > maxTasks {
				t.Fatalf("the job %+v cannot be run", job)
			}
			seen[job.Number] = true
		}
		return nil
	})
}

func FuzzReadTopology(f *testing.F) {
	const rack = `{"rack": "r", "nodes": [{"node": "a"}, {"node": 8}]}`
	fuzzFile(f, []string{rack, rack + rack, rack + `{"rack": "s", "nodes": []}`}, func(t *testing.T, path string) error {
		size := jobmodel.Resources{MB: 1000, Cores: 2}
		names, nodes, err := readTopology(path, size, false)
		_, racks, pooledErr := readTopology(path, size, true)
		if (err == nil) != (pooledErr == nil) {
			t.Fatalf("by node: %v; by rack: %v", err, pooledErr)
		}
		var pooled int64
		for _, r := range racks {
			pooled += r.MB
		}
		if err == nil && (len(names) != len(nodes) || pooled != size.MB*int64(len(nodes))) {
			t.Fatalf("%d names and %d nodes, whose racks have %d MB", len(names), len(nodes), pooled)
		}
		return err
	})
}
