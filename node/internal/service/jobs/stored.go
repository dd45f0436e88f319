package jobs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/replicated"
)

// A group of this kind has these keys. All values are JSON, but for the last two.
//
//	rules          the format, and the home's settings
//	history/KEY    past runs, keyed as in a history
//	job/ID         a record
//	job/ID/end     its ending, once it has one
//	job/ID/INDEX   a task's progress, once it has run
//	index/ID       the inputs' names and places
//	inputs/ID      the inputs end to end, until the job is over
//	output/ID/INDEX
//
// One write holds all that belongs together, so no key is without those that it speaks of.
const (
	kind, format = "jobs", 1

	rulesKey, historyPrefix, jobPrefix, endName = "rules", "history/", "job/", "end"
)

func recordKey(id string) string { return jobPrefix + id }
func endKey(id string) string    { return jobPrefix + id + "/" + endName }
func indexKey(id string) string  { return "index/" + id }
func inputsKey(id string) string { return "inputs/" + id }

func taskKey(id string, index int) string   { return jobPrefix + id + "/" + strconv.Itoa(index) }
func outputKey(id string, index int) string { return "output/" + id + "/" + strconv.Itoa(index) }

// set could fail only for a number or a time that JSON lacks, and none is made here.
func set(key string, value any) replicated.Change {
	text, _ := json.Marshal(value)
	return replicated.Change{Key: key, Value: text}
}

func unset(key string) replicated.Change { return replicated.Change{Key: key, Delete: true} }

// changes are those that store the history's entries; nil runs remove one.
func (h history) changes() (changes []replicated.Change) {
	for key, runs := range h {
		if runs == nil {
			changes = append(changes, unset(historyPrefix+key))
		} else {
			changes = append(changes, set(historyPrefix+key, runs))
		}
	}
	return changes
}

// removal deletes all of a job.
func (j *job) removal() []replicated.Change {
	changes := []replicated.Change{unset(recordKey(j.ID)), unset(endKey(j.ID)), unset(indexKey(j.ID)), unset(inputsKey(j.ID))}
	for index := range j.Inputs {
		changes = append(changes, unset(taskKey(j.ID, index)), unset(outputKey(j.ID, index)))
	}
	return changes
}

// source is a group, for reading.
type source interface {
	Get(key string) ([]byte, error)
	Scan(prefix string, visit func(key string, value []byte) error) error
}

// gone reports whether a value will never be read, as opposed to not now.
func gone(err error) bool {
	return errors.Is(err, replicated.ErrNotFound) || errors.Is(err, datadir.ErrDamaged) || errors.Is(err, fs.ErrNotExist)
}

// readRules returns zero rules if they are lost.
func readRules(from source) (r rules, err error) {
	text, err := from.Get(rulesKey)
	if gone(err) {
		return r, nil
	} else if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if r.Format > format {
		err = fmt.Errorf("they were %w (in format %d); upgrade", datadir.ErrNewerVersion, r.Format)
	}
	return r, err
}

func readHistory(from source) (history, error) {
	h := history{}
	return h, from.Scan(historyPrefix, func(key string, text []byte) error {
		h.decode(key[len(historyPrefix):], text)
		return nil
	})
}

// decode passes over what is damaged, which is learned again.
func (h history) decode(key string, text []byte) {
	var runs []pastRun
	if json.Unmarshal(text, &runs) == nil && len(runs) > 0 {
		h[key] = runs
	}
}

// readJobs lets no damage to one job stop the others. The store has reported it.
func readJobs(from source) (jobs []*job, err error) {
	var j *job
	err = from.Scan(jobPrefix, func(key string, text []byte) error {
		id, part, isPart := strings.Cut(key[len(jobPrefix):], "/")
		switch index, err := strconv.Atoi(part); {
		case !isPart:
			if j = new(job); json.Unmarshal(text, &j.record) != nil || j.ID != id || j.Count < 1 || j.Count > adminapi.MaxTasks {
				j = nil
			} else {
				j.tasks, jobs = make([]progress, j.Count), append(jobs, j)
			}
		case j == nil || j.ID != id:
		case part == endName:
			_ = json.Unmarshal(text, &j.ending) // It then ends again.
		case err == nil && index >= 0 && index < j.Count:
			_ = json.Unmarshal(text, &j.tasks[index]) // It then runs again.
		}
		return nil
	})
	for _, j := range jobs {
		if err == nil {
			err = j.readIndex(from)
		}
	}
	return jobs, err
}

func (j *job) readIndex(from source) error {
	text, err := from.Get(indexKey(j.ID))
	if err != nil && !gone(err) {
		return err
	}
	if err != nil || json.Unmarshal(text, &j.Inputs) != nil || len(j.Inputs) != j.Count {
		j.Inputs, j.unindexed = make([]input, j.Count), true
	}
	return nil
}
