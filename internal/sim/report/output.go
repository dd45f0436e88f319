package report

import (
	"bytes"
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
// Write after them.
type Output struct {
	json  bool
	files []outputFile
}

type outputFile struct {
	flag  string
	path  *string
	write func(*Report, io.Writer) error
}

// AddFlags adds --json, --csv, --html and --svg to flags.
func AddFlags(flags *pflag.FlagSet) *Output {
	o := &Output{files: []outputFile{
		{"--csv", flags.String("csv", "", "also write the figures to this CSV `FILE`"), (*Report).WriteCSV},
		{"--html", flags.String("html", "", "also write a self-contained page with plots to this `FILE`"), (*Report).WriteHTML},
		{"--svg", flags.String("svg", "", "also write a plot of the on-time shares to this `FILE`"), (*Report).WriteSVG},
	}}
	flags.BoolVar(&o.json, "json", false, "print JSON in place of the table")
	return o
}

// Check reports whether the files can be written and would overwrite neither
// each other nor one of the run's inputs. It leaves every file as it was.
func (o *Output) Check(inputs ...string) error {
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

// File is an output of another kind of report, and the flag that names it.
type File struct{ Flag, Path string }

// CheckFiles is Output.Check for such files. Those with no path are skipped.
func CheckFiles(files []File, inputs ...string) error {
	var o Output
	for _, f := range files {
		o.files = append(o.files, outputFile{flag: f.Flag, path: &f.Path})
	}
	return o.Check(inputs...)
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

// Write writes the files, and prints the table or the JSON on stdout. One
// failure does not stop the others, since the runs may have taken long.
func (o *Output) Write(stdout io.Writer, r *Report) error {
	var errs []error
	for _, f := range o.files {
		if *f.path == "" {
			continue
		}
		var b bytes.Buffer
		err := f.write(r, &b)
		if err == nil {
			err = os.WriteFile(*f.path, b.Bytes(), 0o666)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", f.flag, err))
		}
	}
	if o.json {
		return errors.Join(append(errs, r.WriteJSON(stdout))...)
	}
	return errors.Join(append(errs, r.WriteTable(stdout))...)
}
