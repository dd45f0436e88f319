package jobs

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

// values is a group in memory.
type values map[string]string

func (v values) Get(key string) ([]byte, error) {
	if text, ok := v[key]; ok {
		return []byte(text), nil
	}
	return nil, replicated.ErrNotFound
}

func (v values) Scan(prefix string, visit func(string, []byte) error) (err error) {
	for _, key := range slices.Sorted(maps.Keys(v)) {
		if strings.HasPrefix(key, prefix) {
			err = errors.Join(err, visit(key, []byte(v[key])))
		}
	}
	return err
}

func FuzzStoredJob(f *testing.F) {
	const whole = `{"id":"j","function":"f","tenant":"a/b","memory":1048576,"tasks":1,"submitted":"2026-01-02T03:04:05Z"}`
	f.Add(whole, `[{"name":"a","size":3}]`, "0", `{"outcome":"done","runs":1,"stderr":["x"]}`)
	f.Add(whole, "[]", "-1", "{")
	f.Add(whole[:40], "null", endName, "{}")
	f.Fuzz(func(t *testing.T, record, index, part, text string) {
		for _, j := range must.Get(readJobs(values{recordKey("j"): record, indexKey("j"): index, recordKey("j") + "/" + part: text})) {
			if j.ID != "j" || j.Count < 1 || len(j.tasks) != j.Count || len(j.Inputs) != j.Count {
				t.Fatalf("got %+v", j)
			}
		}
	})
}

func TestAGroupOfANewerReleaseIsLeftAlone(t *testing.T) {
	if _, err := readRules(values{rulesKey: `{"format":2}`}); !errors.Is(err, datadir.ErrNewerVersion) {
		t.Errorf("got %v", err)
	}
}
