package workload

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	// The data set's own names, which go on with the day: ".anon.d01.csv".
	originalInvocations = "invocations_per_function_md"
	originalDurations   = "function_durations_percentiles"

	defaultMinutes    = 30
	maxCallsPerMinute = 20_000_000
	maxTraceCells     = 100_000_000
)

// azureFiles finds the pair of files that path, a directory or an invocations
// file, stands for. Of several days it takes the first.
func azureFiles(path string) (invocations, durations string, notes []string, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", "", nil, err
	}
	invocations = path
	if info.IsDir() {
		entries, err := os.ReadDir(path)
		if err != nil {
			return "", "", nil, err
		}
		entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool {
			return e.Name() != "invocations.csv" && (!strings.HasPrefix(e.Name(), originalInvocations) || filepath.Ext(e.Name()) != ".csv")
		})
		if len(entries) == 0 {
			return "", "", nil, fmt.Errorf("%s has neither invocations.csv nor %s.anon.dNN.csv", path, originalInvocations)
		}
		invocations = filepath.Join(path, entries[0].Name())
		if len(entries) > 1 {
			notes = append(notes, fmt.Sprintf("replaying %s; for another day, name its file in place of the directory", entries[0].Name()))
		}
	}
	durations = "durations.csv"
	if day, ok := strings.CutPrefix(filepath.Base(invocations), originalInvocations); ok {
		durations = originalDurations + day
	}
	return invocations, filepath.Join(filepath.Dir(invocations), durations), notes, nil
}

// functionID has the app too, since a function's hash is unique only within it.
type functionID struct{ app, function string }

func (s *sheet) functionID(app, function int) functionID {
	// The cells share the memory of their whole row.
	return functionID{strings.Clone(s.required(app)), strings.Clone(s.required(function))}
}

// invocations holds the functions that are called in a window of the trace.
type invocations struct {
	firstMinute, minutes int
	calls                map[functionID][]int32
	// repeats counts rows that were added to an earlier row of their function.
	repeats int
	// unknown names the columns that were not read; one may be a mistyped minute.
	unknown []string
}

func readInvocations(path string, firstMinute, minutes int) (*invocations, error) {
	s, err := openSheet(path, "HashFunction")
	if err != nil {
		return nil, err
	}
	defer s.file.Close()
	app, function := s.column("HashApp"), s.column("HashFunction")
	firstMinute, columns := s.minuteColumns(firstMinute, minutes)
	inv := &invocations{firstMinute: firstMinute, minutes: len(columns), calls: map[functionID][]int32{}}
	for _, name := range s.header {
		if _, ok := parseMinute(name); !ok && !slices.Contains([]string{"hashowner", "hashapp", "hashfunction", "trigger"}, foldName(name)) {
			inv.unknown = append(inv.unknown, name)
		}
	}
	totals := make([]float64, len(columns))
	for s.next() {
		id := s.functionID(app, function)
		counts, repeat := inv.calls[id]
		if repeat {
			inv.repeats++
		}
		for m, column := range columns {
			n := s.number(column)
			if n < 0 || n != math.Trunc(n) {
				s.fail("the calls in minute %d must be a whole number, 0 or more, not %.40q", firstMinute+m, s.cell(column))
			} else if totals[m] += n; totals[m] > maxCallsPerMinute {
				s.fail("minute %d has over %d calls; replay a sample of the functions", firstMinute+m, maxCallsPerMinute)
			} else if n > 0 {
				if counts == nil {
					counts = make([]int32, len(columns))
					inv.calls[id] = counts
				}
				counts[m] += int32(n)
			}
		}
		if len(inv.calls) > maxTraceCells/len(columns) {
			s.fail("too many functions for %d minutes; replay fewer minutes", len(columns))
		}
	}
	return inv, s.err
}

func parseMinute(name string) (int, bool) {
	m, err := strconv.ParseFloat(name, 64)
	if err != nil || m < 0 || m > 1e9 || m != math.Trunc(m) {
		return 0, false
	}
	return int(m), true
}

// minuteColumns resolves the defaults of a window and returns its columns.
func (s *sheet) minuteColumns(first, minutes int) (int, []int) {
	byMinute := map[int]int{}
	lowest, highest := math.MaxInt, 0
	for column, name := range s.header {
		if m, ok := parseMinute(name); ok {
			if _, repeat := byMinute[m]; repeat {
				s.fail("the header has two columns for minute %d", m)
			}
			byMinute[m], lowest, highest = column, min(lowest, m), max(highest, m)
		}
	}
	if len(byMinute) == 0 {
		s.fail("the header has no columns named by minute (1, 2, 3 and so on); is this the invocations file?")
		return 0, nil
	}
	if first = cmp.Or(first, lowest); first < lowest || first > highest {
		s.fail("the trace has minutes %d to %d, so the first minute cannot be %d", lowest, highest, first)
		return 0, nil
	}
	minutes = cmp.Or(minutes, min(defaultMinutes, highest-first+1))
	var columns []int
	for m := range minutes {
		column, ok := byMinute[first+m]
		if !ok {
			s.fail("the trace has no minute %d; from minute %d, at most %d minutes can be replayed", first+m, first, m)
			break
		}
		columns = append(columns, column)
	}
	return first, columns
}

// readDurations returns the run times of the functions in wanted. A row with an
// empty or negative percentile counts as no row, and of two rows the first wins.
func readDurations(path string, wanted map[functionID][]int32) (map[functionID]runTimes, error) {
	s, err := openSheet(path, "HashFunction")
	if err != nil {
		return nil, err
	}
	defer s.file.Close()
	app, function := s.column("HashApp"), s.column("HashFunction")
	var columns [len(percentiles)]int
	for i, p := range percentiles {
		columns[i] = s.column(fmt.Sprint("percentile_Average_", p))
	}
	found := map[functionID]runTimes{}
	for s.next() {
		id := s.functionID(app, function)
		if _, seen := found[id]; seen || wanted[id] == nil {
			continue
		}
		if millis, ok := s.percentiles(columns); ok {
			found[id] = newRunTimes(millis)
		}
	}
	return found, s.err
}

func (s *sheet) percentiles(columns [len(percentiles)]int) (millis [len(percentiles)]float64, ok bool) {
	for i, column := range columns {
		if s.cell(column) == "" {
			return millis, false
		}
		if millis[i] = s.number(column); millis[i] < 0 {
			return millis, false
		}
		if i > 0 && millis[i] < millis[i-1] {
			s.fail("percentile %d (%v ms) is below percentile %d (%v ms)", percentiles[i], millis[i], percentiles[i-1], millis[i-1])
		}
	}
	return millis, true
}
