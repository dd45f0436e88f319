package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/sys/progress"
)

const (
	jobRefresh = 300 * time.Millisecond
	// jobPatience is how long a wait outlasts a node that does not answer.
	jobPatience = 2 * time.Minute
)

// jobFolder is where a command puts a job's outputs.
type jobFolder struct {
	*target
	dir       string
	overwrite bool
}

func (f *jobFolder) addFolderFlags(cmd *cobra.Command, otherwise string) {
	cmd.Flags().StringVarP(&f.dir, "output", "o", "", "the `folder` for the outputs "+otherwise)
	cmd.Flags().BoolVar(&f.overwrite, "overwrite", false, "replace files that are in the folder already")
}

func newJobWaitCommand(t *target) *cobra.Command {
	f := jobFolder{target: t}
	cmd := &cobra.Command{
		Use:   "wait ID",
		Short: "Wait for a job's end; the exit status is 1 unless every task is done",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := t.admin()
			if err == nil {
				_, err = client.AwaitJob(cmd.Context(), args[0], 0)
			}
			// A job whose node is away is worth waiting for, and a wrong address is not.
			if err != nil && !isUnavailable(err) {
				return withHint(err)
			}
			return f.conclude(cmd, client, args[0], f.dir != "")
		},
	}
	f.addFolderFlags(cmd, "(default: none are fetched)")
	return cmd
}

func newJobOutputsCommand(t *target) *cobra.Command {
	f := jobFolder{target: t}
	cmd := &cobra.Command{
		Use:   "outputs ID",
		Short: "Write the outputs that a job has so far to a folder",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := t.admin()
			if err == nil {
				_, err = f.collect(cmd, client, args[0], true)
			}
			return err
		},
	}
	f.addFolderFlags(cmd, "(default job-ID)")
	return cmd
}

func isUnavailable(err error) bool {
	fault, ok := errors.AsType[*httperr.Error](err)
	return ok && fault.Status == http.StatusServiceUnavailable
}

// conclude waits for the job's end, and fails unless it is done.
func (f *jobFolder) conclude(cmd *cobra.Command, client adminapi.Client, id string, fetch bool) error {
	line := progress.New(cmd.ErrOrStderr(), "job "+id)
	err := awaitJob(cmd.Context(), client, id, line)
	if line.Done(); cmd.Context().Err() != nil {
		return fmt.Errorf("the job goes on; follow it with `dunlin job wait %s -o FOLDER`, or stop it with `dunlin job cancel %[1]s`", printable(id))
	} else if err != nil {
		return withHint(err)
	}
	job, err := f.collect(cmd, client, id, fetch)
	if err != nil || job.State == adminapi.JobDone {
		return err
	}
	for _, note := range taskFailures(job) {
		fmt.Fprintln(cmd.ErrOrStderr(), printableOutput(note))
	}
	return fmt.Errorf("%d of %d tasks have no output", job.Total-job.Done, job.Total)
}

func awaitJob(ctx context.Context, client adminapi.Client, id string, line *progress.Line) error {
	var last adminapi.Job
	for heard := time.Now(); ; {
		job, err := client.AwaitJob(ctx, id, jobRefresh)
		_, unreachable := errors.AsType[*url.Error](err)
		note := ", waiting for its node"
		switch {
		case err == nil && job.Over():
			return nil
		case err == nil:
			last, heard, note = job, time.Now(), fmt.Sprintf(", %d running", job.Running)
			if job.Failed > 0 {
				note += fmt.Sprintf(", %d failed", job.Failed)
			}
			if job.Reason != "" && job.Running == 0 {
				note = ", " + printable(job.Reason)
			}
		case !unreachable && !isUnavailable(err), ctx.Err() != nil, time.Since(heard) > jobPatience:
			return err
		default:
			time.Sleep(jobRefresh)
		}
		line.Count(last.Done+last.Failed, max(last.Total, 1), note)
	}
}

// collect prints how the job stands, after fetching its outputs if asked to.
func (f *jobFolder) collect(cmd *cobra.Command, client adminapi.Client, id string, fetch bool) (job adminapi.Job, err error) {
	if err := client.Do(cmd.Context(), http.MethodGet, adminapi.Named(adminapi.JobsPath, id), nil, &job); err != nil {
		return job, withHint(err)
	}
	summary := jobSummary(job)
	if dir := cmp.Or(f.dir, "job-"+new(adminapi.OutputNames).Next(id)); fetch && job.Done > 0 {
		if err := f.fetch(cmd, client, job, dir); err != nil {
			return job, fmt.Errorf("%w; the node still has the outputs, for `dunlin job outputs %s`", withHint(err), printable(id))
		}
		summary += "; outputs in " + printable(dir)
	}
	if f.json {
		return job, printJSON(cmd.OutOrStdout(), job)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), summary)
	return job, err
}

func (f *jobFolder) checkFree(dir, name string) error {
	path := filepath.Join(dir, name)
	switch _, err := os.Lstat(path); {
	case err == nil && !f.overwrite:
		return fmt.Errorf("%q exists; choose another folder with -o, or give --overwrite", path)
	case errors.Is(err, fs.ErrNotExist):
		return nil
	default:
		return err
	}
}

func (f *jobFolder) fetch(cmd *cobra.Command, client adminapi.Client, job adminapi.Job, dir string) error {
	// A node's names pass unchanged, but this machine's files do not rest on that.
	var names adminapi.OutputNames
	files := make([]string, len(job.Tasks))
	for i, task := range job.Tasks {
		if name := names.Next(task.Name); task.State == adminapi.JobDone {
			if err := f.checkFree(dir, name); err != nil {
				return err
			}
			files[i] = filepath.Join(dir, name)
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	line := progress.New(cmd.ErrOrStderr(), "fetching")
	defer line.Done()
	for i, path := range files {
		if line.Count(i, len(files), ""); path != "" {
			if err := fetchOutput(cmd.Context(), client, job.ID, i, path); err != nil {
				return fmt.Errorf("fetching %q: %w", path, err)
			}
		}
	}
	return nil
}

// fetchOutput leaves the whole file or none, and never writes through a link.
func fetchOutput(ctx context.Context, client adminapi.Client, id string, index int, path string) error {
	partial := filepath.Join(filepath.Dir(path), ".partial-"+rand.Text())
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	if err := errors.Join(client.JobOutput(ctx, id, index, file), file.Close()); err != nil {
		return err
	}
	return os.Rename(partial, path)
}
