package cli

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/sys/progress"
)

type jobRunFlags struct {
	jobFolder
	memory, cores, timeout, tenant, key string
	noWait                              bool
}

func newJobRunCommand(t *target) *cobra.Command {
	f := jobRunFlags{jobFolder: jobFolder{target: t}}
	cmd := &cobra.Command{
		Use:   "run FUNCTION INPUT...",
		Short: "Run a function once for each input, and write the outputs to a folder",
		Long: "Run a function once for each input, and write the outputs to a folder.\n" +
			"An input is a file, a folder of files, or - for standard input. Each output has its input's name.\n" +
			"The job goes on if this command is interrupted. The exit status is 1 unless every task is done.",
		Example: "  dunlin job run sort logs/*.txt -o sorted\n  id=$(dunlin job run sort logs --no-wait); dunlin job wait $id -o sorted",
		Args:    cobra.MinimumNArgs(2),
		RunE:    f.run,
	}
	f.addFolderFlags(cmd, "(default job-ID)")
	flags := cmd.Flags()
	flags.StringVar(&f.memory, "memory", "", "the `size` that each task asks for (default: the function's memory, or 256MiB)")
	flags.StringVar(&f.cores, "cores", "", "the `number` of cores for each task, in tenths (default 1)")
	flags.StringVar(&f.timeout, "timeout", "", "the `duration` after which a task is cut off (default: the function's timeout, or the node's job_timeout)")
	flags.StringVar(&f.tenant, "tenant", "", "the `project/user` to charge")
	flags.StringVar(&f.key, "key", os.Getenv("DUNLIN_KEY"), "a tenant's API key (default $DUNLIN_KEY)")
	flags.Lookup("key").DefValue = ""
	flags.BoolVar(&f.noWait, "no-wait", false, "print the job's ID once it is stored, and return")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "output")
	return cmd
}

func (f *jobRunFlags) run(cmd *cobra.Command, args []string) error {
	inputs, err := findInputs(args[1:], cmd.InOrStdin())
	if err != nil {
		return err
	}
	if err := f.prepare(inputs); err != nil {
		return err
	}
	client, err := f.admin()
	if err != nil {
		return err
	}
	query, header := url.Values{"function": {args[0]}, "memory": {f.memory}, "cores": {f.cores}, "timeout": {f.timeout}}, http.Header{}
	for name, value := range map[string]string{"X-Dunlin-Tenant": f.tenant, "X-Dunlin-Key": f.key} {
		if value != "" {
			header.Set(name, value)
		}
	}
	line := progress.New(cmd.ErrOrStderr(), "uploading")
	for i, input := range inputs {
		inputs[i].Open = func() (io.ReadCloser, error) {
			line.Count(i, len(inputs), "")
			return input.Open()
		}
	}
	job, err := client.SubmitJob(cmd.Context(), query, header, inputs)
	switch line.Done(); {
	case err != nil && strings.Contains(err.Error(), "X-Dunlin-Key"):
		return fmt.Errorf("%w; give a tenant's key with --key or DUNLIN_KEY", err)
	case err != nil:
		return withHint(err)
	case f.noWait && f.json:
		return printJSON(cmd.OutOrStdout(), job)
	case f.noWait:
		_, err := fmt.Fprintln(cmd.OutOrStdout(), printable(job.ID))
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), printable(fmt.Sprintf("job %s taken by %s", job.ID, job.Node)))
	return f.conclude(cmd, client, job.ID, true)
}

// prepare fails now if the outputs could not be written later.
func (f *jobRunFlags) prepare(inputs []adminapi.Input) error {
	if f.dir == "" {
		return nil
	}
	var names adminapi.OutputNames
	for _, input := range inputs {
		if err := f.checkFree(f.dir, names.Next(input.Name)); err != nil {
			return err
		}
	}
	return os.MkdirAll(f.dir, 0o777)
}

// findInputs lists the files that the arguments stand for. In a folder, it passes
// over what is hidden.
func findInputs(args []string, stdin io.Reader) (inputs []adminapi.Input, err error) {
	add := func(path string) error {
		if len(inputs) == adminapi.MaxTasks {
			return fmt.Errorf("a job has at most %d inputs; split it", adminapi.MaxTasks)
		}
		inputs = append(inputs, adminapi.Input{Name: path, Open: func() (io.ReadCloser, error) { return os.Open(path) }})
		return nil
	}
	for i, arg := range args {
		if arg == "-" {
			if slices.Contains(args[:i], arg) {
				return nil, badUsage("standard input can be only one input; remove a %q", arg)
			}
			inputs = append(inputs, adminapi.Input{Name: "stdin", Open: func() (io.ReadCloser, error) { return io.NopCloser(stdin), nil }})
			continue
		}
		info, err := os.Stat(arg)
		switch before := len(inputs); {
		case err != nil:
		case !info.IsDir():
			err = add(arg)
		default:
			if err = walkInputs(arg, add); err == nil && len(inputs) == before {
				err = fmt.Errorf("the folder %q has no files", arg)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("input: %w", err)
		}
	}
	return inputs, nil
}

func walkInputs(dir string, add func(path string) error) error {
	root := dir + string(filepath.Separator) // It may be a link.
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == root:
			return err
		case strings.HasPrefix(entry.Name(), ".") && entry.IsDir():
			return fs.SkipDir
		case strings.HasPrefix(entry.Name(), "."):
			return nil
		}
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			return err
		}
		return add(path)
	})
}
