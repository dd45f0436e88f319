package history

import (
	"fmt"
	"slices"
)

// Job is one submission. One without an ID was not acknowledged.
type Job struct {
	Span
	ID, Entry string
	// Inputs has a word for each task, which its output must begin with.
	Inputs []string
	// State and Outputs are what was last found. Error says why there is no ID, or no more.
	State   string
	Outputs []string
	Error   string
}

func (j Job) String() string {
	return fmt.Sprintf("job %s, taken by %s at %s", j.ID, j.Entry, brief(j.End))
}

func (h *History) checkJobs(f *findings) {
	for _, j := range h.Jobs {
		if j.ID != "" && !slices.Equal(j.Outputs, j.Inputs) {
			f.add(JobKept, "%s, is %q with the outputs %q in place of %q: %s", j, j.State, j.Outputs, j.Inputs, j.Error)
		}
	}
}
