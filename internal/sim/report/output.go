package report

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
)

// Output is where the user wants a report. Call Check before the runs and
// WriteFiles after them.
type Output[R any] struct {
	// JSON asks for that in place of the table.
	JSON  bool
	files []outputFile[R]
}

type outputFile[R any] struct {
	flag  string
	path  *string
	write func(R, io.Writer) error
}

// AddFile adds a flag that names a file, and says what the file is to hold.
func (o *Output[R]) AddFile(flags *pflag.FlagSet, name, holds string, write func(R, io.Writer) error) {
	o.files = append(o.files, outputFile[R]{"--" + name, flags.String(name, "", "also write "+holds+" `FILE`"), write})
}

// AddFlags adds --json, --csv, --html and --svg to flags.
func AddFlags(flags *pflag.FlagSet) *Output[*Report] {
	o := new(Output[*Report])
	o.AddFile(flags, "csv", "the figures to this CSV", (*Report).WriteCSV)
	o.AddFile(flags, "html", "a self-contained page with plots to this", (*Report).WriteHTML)
	o.AddFile(flags, "svg", "a plot of the on-time shares to this", (*Report).WriteSVG)
	flags.BoolVar(&o.JSON, "json", false, "print JSON in place of the table")
	return o
}

// Check reports whether the files can be written and would overwrite neither
// each other nor one of the run's inputs. It leaves every file as it was.
func (o *Output[R]) Check(inputs ...string) error {
	for i, f := range o.files {
		path := *f.path
		if path == "" {
			continue
		}
		if strings.HasPrefix(path, "-") {
			return fmt.Errorf("%s needs a file name, not %q; for standard output use /dev/stdout", f.flag, path)
		}
		for _, other := range o.files[:i] {
			if *other.path != "" && sameFile(path, *other.path) {
				return fmt.Errorf("%s and %s both name %s; give each its own file", other.flag, f.flag, path)
			}
		}
		for _, input := range inputs {
			if sameFile(path, input) {
				return fmt.Errorf("%s would overwrite the input %s; name another file", f.flag, input)
			}
		}
		if err := checkWritable(path); err != nil {
			return fmt.Errorf("%s: %w", f.flag, err)
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA == nil && errB == nil {
		return os.SameFile(infoA, infoB)
	}
	absA, errA := filepath.Abs(a)
	absB, errB := filepath.Abs(b)
	return errA == nil && errB == nil && absA == absB
}

func checkWritable(path string) error {
	if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		return nil // opening and closing a pipe would end its reader's input
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		return errors.Join(f.Close(), os.Remove(path))
	}
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if f, err = os.OpenFile(path, os.O_WRONLY, 0); err != nil {
		return err
	}
	return f.Close()
}

// WriteFiles goes on after a failure, since the runs may have taken long.
func (o *Output[R]) WriteFiles(r R) error {
	var errs []error
	for _, f := range o.files {
		if *f.path == "" {
			continue
		}
		file, err := os.Create(*f.path)
		if err == nil {
			err = errors.Join(f.write(r, file), file.Close())
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", f.flag, err))
		}
	}
	return errors.Join(errs...)
}

// Write writes the files, and prints the table or the JSON on stdout.
func (r *Report) Write(stdout io.Writer, o *Output[*Report]) error {
	if o.JSON {
		return errors.Join(o.WriteFiles(r), r.WriteJSON(stdout))
	}
	return errors.Join(o.WriteFiles(r), r.WriteTable(stdout))
}
