package workload

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/sys/textfile"
)

const (
	// headerWindow is how far into a file its header may start.
	headerWindow = 64 << 10
	maxLineBytes = 1 << 20
	maxRows      = 1_000_000
)

// sheet reads a CSV file by column name, also after a spreadsheet has saved it:
// with semicolons or tabs, a title above the header, or empty rows. Like
// document, it keeps the first mistake.
type sheet struct {
	path   string
	file   *os.File
	reader *csv.Reader
	// skipped counts the lines above the header, which reader does not see.
	skipped     int
	header, row []string
	rows        int
	err         error
}

// openSheet takes for the header the first line that has the column landmark.
// The caller closes file.
func openSheet(path, landmark string) (*sheet, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	s := &sheet{path: path, file: f}
	if s.findHeader(landmark); s.err != nil {
		f.Close()
		return nil, s.err
	}
	return s, nil
}

func (s *sheet) findHeader(landmark string) {
	text := bufio.NewReaderSize(&shortLines{r: textfile.NewReader(s.file)}, headerWindow)
	head, err := text.Peek(headerWindow)
	if err != nil && !errors.Is(err, io.EOF) {
		s.err = fmt.Errorf("%s: %w", s.path, err)
		return
	}
	offset := 0
	for line := range bytes.Lines(head) {
		comma := slices.MaxFunc([]byte(",;\t|"), func(a, b byte) int { return bytes.Count(line, []byte{a}) - bytes.Count(line, []byte{b}) })
		if slices.ContainsFunc(strings.Split(string(line), string(comma)), func(c string) bool { return foldName(c) == foldName(landmark) }) {
			_, _ = text.Discard(offset) // cannot fail: the bytes are buffered
			s.reader = csv.NewReader(text)
			s.reader.Comma, s.reader.FieldsPerRecord, s.reader.TrimLeadingSpace = rune(comma), -1, comma != '\t'
			if s.next() {
				s.header = s.row
			}
			return
		}
		offset, s.skipped = offset+len(line), s.skipped+1
	}
	s.err = fmt.Errorf("%s: no header with a %s column; this must be a CSV file in the Azure Functions 2019 format, saved as UTF-8", s.path, landmark)
}

func foldName(name string) string {
	return strings.ToLower(strings.Map(func(r rune) rune {
		if strings.ContainsRune("\"_-# \u00a0\t\n", r) {
			return -1
		}
		return r
	}, name))
}

func (s *sheet) fail(format string, args ...any) {
	if s.err == nil {
		line, _ := s.reader.FieldPos(0)
		s.err = fmt.Errorf("%s: line %d: %s", s.path, line+s.skipped, fmt.Sprintf(format, args...))
	}
}

// column must be called before next.
func (s *sheet) column(name string) int {
	matches := func(h string) bool { return foldName(h) == foldName(name) }
	i := slices.IndexFunc(s.header, matches)
	if i < 0 {
		s.fail("the header has no %s column", name)
	} else if slices.ContainsFunc(s.header[i+1:], matches) {
		s.fail("the header has two %s columns", name)
	}
	return i
}

// next moves to the next row that holds data.
func (s *sheet) next() bool {
	for s.err == nil {
		row, err := s.reader.Read()
		var parse *csv.ParseError
		switch {
		case errors.Is(err, io.EOF):
			return false
		case errors.As(err, &parse):
			s.err = fmt.Errorf("%s: line %d: %w", s.path, parse.StartLine+s.skipped, parse.Err)
			return false
		case err != nil:
			s.err = fmt.Errorf("%s: %w", s.path, err)
			return false
		}
		for i := range row {
			row[i] = strings.TrimSpace(row[i])
		}
		for len(row) > 0 && row[len(row)-1] == "" {
			row = row[:len(row)-1]
		}
		if len(row) == 0 || slices.Equal(row, s.header) || s.header != nil && strings.HasPrefix(row[0], "#") {
			continue
		}
		if s.header != nil && len(row) > len(s.header) {
			s.fail("the row has %d cells and the header %d", len(row), len(s.header))
		}
		if s.rows++; s.rows > maxRows {
			s.fail("a file may have at most %d rows", maxRows)
		}
		s.row = row
		return s.err == nil
	}
	return false
}

func (s *sheet) cell(column int) string {
	if column >= len(s.row) {
		return ""
	}
	return s.row[column]
}

func (s *sheet) required(column int) string {
	if s.cell(column) == "" {
		s.fail("column %.40q is empty or missing", s.header[column])
	}
	return s.cell(column)
}

// grouped matches a number whose one mark may separate thousands or decimals.
var grouped = regexp.MustCompile(`^-?[1-9]\d{0,2}[.,]\d{3}$`)

func (s *sheet) number(column int) float64 {
	text := s.required(column)
	if n, err := strconv.Atoi(text); err == nil {
		return float64(n)
	}
	ambiguous := grouped.MatchString(text) && (s.reader.Comma != ',' || strings.Contains(text, ","))
	n, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	if err != nil || ambiguous || math.IsNaN(n) || math.IsInf(n, 0) {
		s.fail("column %.40q must be a plain number without units or thousands separators, not %.40q", s.header[column], text)
		return 0
	}
	return n
}

// shortLines bounds what the CSV reader buffers for a file that is not text.
type shortLines struct {
	r      io.Reader
	length int
}

func (l *shortLines) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	if i := bytes.LastIndexByte(p[:n], '\n'); i >= 0 {
		l.length = n - i
	} else if l.length += n; l.length > maxLineBytes {
		return 0, fmt.Errorf("a line is longer than %d MiB", maxLineBytes>>20)
	}
	return n, err
}
