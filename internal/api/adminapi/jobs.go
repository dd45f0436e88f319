package adminapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"
	"unicode"
)

// JobsPath takes and lists jobs. Below it are ID, ID/cancel and ID/outputs/INDEX.
const JobsPath = "/system/jobs"

// MaxTasks bounds the inputs of one job.
const MaxTasks = 10_000

// The states of a job and of a task.
const (
	JobQueued    = "queued"
	JobRunning   = "running"
	JobDone      = "done"
	JobFailed    = "failed"
	JobCancelled = "cancelled"
)

// Job is a report on a batch job.
type Job struct {
	ID       string `json:"id"`
	Function string `json:"function"`
	Tenant   string `json:"tenant"`
	// Node is the name of the node that took it.
	Node  string `json:"node"`
	State string `json:"state"`
	// Reason says why it waits, or why it was given up.
	Reason    string    `json:"reason,omitempty"`
	Submitted time.Time `json:"submitted"`
	Ended     time.Time `json:"ended,omitzero"`
	// ElapsedMS runs from its submission to its end, or to now.
	ElapsedMS float64 `json:"elapsed_ms"`
	// Memory and Cores are what each task asks for. Floor is the least memory
	// that one may get, if the function is elastic.
	Memory int64   `json:"memory"`
	Floor  int64   `json:"floor,omitempty"`
	Cores  float64 `json:"cores"`
	// These count tasks.
	Total   int `json:"total"`
	Running int `json:"running"`
	Done    int `json:"done"`
	Failed  int `json:"failed"`
	// Tasks is in the order of the inputs, and is left out of lists.
	Tasks []Task `json:"tasks,omitempty"`
}

// Over reports whether the job will change no more.
func (j Job) Over() bool { return !j.Ended.IsZero() }

// Task is a report on one input. Node, Memory and what follows are of its latest run.
type Task struct {
	// Name is the output's file name, which no other task of the job has.
	Name       string `json:"name"`
	State      string `json:"state"`
	InputSize  int64  `json:"input_size"`
	OutputSize int64  `json:"output_size"`
	Runs       int    `json:"runs"`
	Node       string `json:"node,omitempty"`
	Memory     int64  `json:"memory,omitempty"`
	// WaitedMS runs from the job's submission to the start of the run.
	WaitedMS float64  `json:"waited_ms,omitempty"`
	RanMS    float64  `json:"ran_ms,omitempty"`
	Error    string   `json:"error,omitempty"`
	Stderr   []string `json:"stderr,omitempty"`
}

// JobList is the jobs of the whole cluster, oldest first.
type JobList struct {
	Jobs []Job `json:"jobs"`
	// Silent names the nodes that did not answer, or for whose jobs none did.
	Silent []string `json:"silent,omitempty"`
	// Incomplete is set if there is a group of jobs for which no node can answer.
	Incomplete bool `json:"incomplete,omitempty"`
}

// OutputNames gives each input of a job a file name. Its zero value is ready.
type OutputNames struct {
	// last holds each name given out, and the highest number tried after it.
	last map[string]int
}

// maxOutputName is the usual limit of a file system, in bytes.
const maxOutputName = 255

func shorten(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "")
}

// Next returns the last part of the input's path, made safe, and numbered if an
// earlier one had it in any case. Names that it has given pass unchanged.
func (o *OutputNames) Next(input string) string {
	name := strings.Map(func(r rune) rune {
		if r == '\\' || r == '/' || r == unicode.ReplacementChar || !unicode.IsGraphic(r) {
			return '_'
		}
		return r
	}, path.Base(input))
	if name = shorten(name, maxOutputName); name == "." || name == ".." {
		name = "_"
	}
	if o.last == nil {
		o.last = map[string]int{}
	}
	key, extension := strings.ToLower(name), path.Ext(name)
	for stem := strings.TrimSuffix(name, extension); o.last[strings.ToLower(name)] > 0; {
		o.last[key]++
		end := shorten(fmt.Sprintf("-%d%s", o.last[key], extension), maxOutputName/2)
		name = shorten(stem, maxOutputName-len(end)) + end
	}
	o.last[strings.ToLower(name)] = 1
	return name
}

// Input is one input of a job to be submitted.
type Input struct {
	Name string
	Open func() (io.ReadCloser, error)
}

// SubmitJob streams the inputs to the node, and returns once they are on its disk.
// The query has the function, and the headers perhaps a tenant.
func (c Client) SubmitJob(ctx context.Context, query url.Values, header http.Header, inputs []Input) (job Job, err error) {
	body, pipe := io.Pipe()
	form, written := multipart.NewWriter(pipe), make(chan error, 1)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+JobsPath+"?"+query.Encode(), body)
	if err != nil {
		return job, err
	}
	go func() {
		err := writeInputs(form, inputs)
		written <- err
		pipe.CloseWithError(err)
	}()
	defer body.Close()
	if header != nil {
		request.Header = header.Clone()
	}
	request.Header.Set("Content-Type", form.FormDataContentType())
	request.Header.Set("Expect", "100-continue")
	reply, err := c.send(request)
	if err != nil {
		select {
		case cause := <-written:
			if cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
				return job, cause
			}
		default:
		}
		return job, err
	}
	defer reply.Close()
	return job, json.NewDecoder(io.LimitReader(reply, MaxBody)).Decode(&job)
}

func writeInputs(form *multipart.Writer, inputs []Input) error {
	var names OutputNames
	for _, input := range inputs {
		part, err := form.CreateFormFile("input", names.Next(input.Name))
		if err != nil {
			return err
		}
		content, err := input.Open()
		if err != nil {
			return err
		}
		_, err = io.Copy(part, content)
		if content.Close(); err != nil {
			return err
		}
	}
	return form.Close()
}

// JobOutput copies the output of one task to w.
func (c Client) JobOutput(ctx context.Context, id string, index int, w io.Writer) error {
	reply, err := c.open(ctx, http.MethodGet, fmt.Sprintf("%s/outputs/%d", Named(JobsPath, id), index), nil)
	if err != nil {
		return err
	}
	defer reply.Close()
	_, err = io.Copy(w, reply)
	return err
}

// AwaitJob reports on a job, without its tasks, once it is over or after the wait.
func (c Client) AwaitJob(ctx context.Context, id string, wait time.Duration) (job Job, err error) {
	err = c.Do(ctx, http.MethodGet, fmt.Sprintf("%s?brief=true&wait=%dms", Named(JobsPath, id), wait.Milliseconds()), nil, &job)
	return job, err
}
