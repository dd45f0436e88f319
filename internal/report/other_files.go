package report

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

// CSVText makes a user's text safe for a cell, which a spreadsheet might run as a formula.
func CSVText(s string) string { return inert(s) }
