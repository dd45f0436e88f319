package jobsim

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
)

// granule is the unit of elastic memory in a trace, and the least that a task may ask for.
const granule = 100

// readTrace reads jobs in file order. Classes that name no penalty get the run's.
func readTrace(path string, penalty jobmodel.Penalty) (jobs []jobmodel.Job, err error) {
	seen, tasks := map[int64]bool{}, 0
	err = eachObject(path, func(o object) error {
		id, err := o.text("job.id")
		if err != nil {
			return fmt.Errorf("job %d of the file: %w", len(jobs)+1, err)
		}
		number, ok := jobNumber(id)
		if !ok {
			return fmt.Errorf("job.id is %s; it must be job_ and a number", excerpt(o["job.id"]))
		}
		job, err := parseJob(o, penalty)
		for _, class := range job.Classes {
			tasks += class.Count
		}
		switch {
		case err != nil:
			return fmt.Errorf("job_%d: %w", number, err)
		case seen[number]:
			return fmt.Errorf("job_%d: duplicate job.id; an earlier job has it", number)
		case tasks > maxTasks:
			return fmt.Errorf("job_%d: it takes the trace past %d tasks", number, maxTasks)
		}
		job.Number, seen[number] = number, true
		jobs = append(jobs, job)
		return nil
	})
	if err == nil && len(jobs) == 0 {
		err = fmt.Errorf("%s: the trace has no jobs", path)
	}
	return jobs, err
}

func jobNumber(id string) (int64, bool) {
	digits, ok := strings.CutPrefix(strings.ToLower(id), "job_")
	number, err := strconv.ParseUint(digits, 10, 63)
	return int64(number), ok && err == nil
}

func parseJob(o object, penalty jobmodel.Penalty) (job jobmodel.Job, err error) {
	start, err := o.text("job.start.ms")
	if err != nil {
		return job, err
	}
	if job.After, job.Chained = jobNumber(start); !job.Chained {
		if job.Start, err = o.integer("job.start.ms", 0, maxStart); err != nil {
			return job, fmt.Errorf("%w, or the ID of the job to follow", err)
		}
	}
	items, err := o.list("job.tasks")
	if err != nil {
		return job, err
	}
	classes := make([]rankedClass, len(items))
	for i, item := range items {
		if classes[i], err = parseClass(item, penalty); err != nil {
			return job, fmt.Errorf("task class %d: %w", i+1, err)
		}
	}
	slices.SortStableFunc(classes, func(a, b rankedClass) int { return cmp.Compare(a.priority, b.priority) })
	for _, class := range classes {
		if class.Count > 0 {
			job.Classes = append(job.Classes, class.Class)
		}
	}
	if len(job.Classes) == 0 {
		return job, errors.New("it has no tasks; job.tasks needs a class whose c.nr is at least 1")
	}
	return job, nil
}

type rankedClass struct {
	jobmodel.Class
	priority int64
}

func parseClass(v gjson.Result, penalty jobmodel.Penalty) (c rankedClass, err error) {
	o, err := parseObject(v)
	if err != nil {
		return c, err
	}
	if !o.has("c.cores") {
		o["c.cores"] = gjson.Parse("1")
	}
	var count int64
	for _, field := range []struct {
		key       string
		into      *int64
		low, high int64
	}{
		{"c.nr", &count, 0, maxTasks},
		{"c.dur", &c.Duration, 0, maxDuration},
		{"c.mem", &c.MB, granule, maxMB},
		{"c.cores", &c.Cores, 1, maxCores},
		{"c.prio", &c.priority, math.MinInt32, math.MaxInt32},
	} {
		if *field.into, err = o.integer(field.key, field.low, field.high); err != nil {
			return c, err
		}
	}
	c.Count = int(count)
	if c.Kind, err = named[jobmodel.Kind](o, "c.type", jobmodel.KindNames[:jobmodel.Master]); err != nil {
		return c, err
	}
	c.Penalty, err = parsePenalty(o, penalty)
	return c, err
}

func named[T ~uint8](o object, key string, names []string) (T, error) {
	name, err := o.text(key)
	if err != nil {
		return 0, err
	}
	value, err := lookUp[T](name, names)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", key, err)
	}
	return value, nil
}

// parsePenalty lays a class's own model and bump over p, which is the run's.
func parsePenalty(o object, p jobmodel.Penalty) (_ jobmodel.Penalty, err error) {
	if o.has("c.penalty") {
		if p.Model, err = named[jobmodel.Model](o, "c.penalty", jobmodel.ModelNames); err != nil {
			return p, err
		}
		if !o.has("c.ib") && p.Model.UsesBump() {
			return p, fmt.Errorf("c.ib is missing: %w", jobmodel.Penalty{Model: p.Model}.Check())
		}
	}
	if !o.has("c.ib") {
		return p, nil
	}
	text, _ := o.text("c.ib") // what is not text is no number either
	if p.IB, err = strconv.ParseFloat(text, 64); err != nil || math.IsNaN(p.IB) || math.IsInf(p.IB, 0) {
		return p, fmt.Errorf("c.ib is %s; it must be a number", excerpt(o["c.ib"]))
	}
	if err := p.Check(); err != nil {
		return p, fmt.Errorf("c.ib is %s: %w", excerpt(o["c.ib"]), err)
	}
	return p, nil
}
