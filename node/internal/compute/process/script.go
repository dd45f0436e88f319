package process

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var shells = []string{"sh", "bash", "dash", "ash", "ksh", "zsh"}

// firstLine returns the start of a regular file up to its first line feed, as far as Linux reads a #! line.
func firstLine(file string) (line string, ended bool) {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	f, err := os.Open(file)
	if err != nil {
		return "", false
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 256)) // What cannot be read is not blamed.
	start, _, ended = bytes.Cut(start, []byte("\n"))
	return string(start), ended
}

func isScript(file string) bool {
	line, _ := firstLine(file)
	return strings.HasPrefix(line, "#!")
}

func errCRLF(name string) error {
	return fmt.Errorf("%q has Windows line endings (CRLF): save it with LF, or run dos2unix on it", name)
}

// checkScript says what is wrong with the #! line of file, which the user knows by name.
func (p *program) checkScript(name, file string) error {
	line, ended := firstLine(file)
	if strings.HasPrefix(line, "\uFEFF#!") {
		return fmt.Errorf("%q has a byte order mark before its #! line: save it as UTF-8 without one", name)
	}
	line, isScript := strings.CutPrefix(line, "#!")
	words := strings.Fields(line)
	if !isScript || !ended || len(words) == 0 {
		return nil
	}
	// After an option, the carriage return is for the interpreter to make sense of.
	byEnv := len(words) == 2 && filepath.Base(words[0]) == "env" && words[1][0] != '-'
	if strings.HasSuffix(line, words[len(words)-1]+"\r") && (len(words) == 1 || byEnv) {
		return errCRLF(name)
	}
	interpreter := words[0]
	if byEnv {
		interpreter = words[1]
	}
	if _, err := p.find(interpreter); err != nil {
		return fmt.Errorf("the interpreter in the #! line of %q is missing: %w", name, err)
	}
	return nil
}

// blameScript looks, once the command has failed, for a fault in the scripts that it names.
func (p *program) blameScript() error {
	inShell := slices.Contains(shells, filepath.Base(p.Command[0]))
	for i, name := range strings.Fields(strings.Join(p.Command, " ")) {
		file := p.inDir(name)
		// Python and the like take CRLF in their stride.
		forShell := filepath.Ext(name) == ".sh" || inShell && i == 1 || inShell && strings.HasPrefix(name, "./") && isScript(file)
		if !forShell {
			continue
		}
		if line, _ := firstLine(file); strings.HasSuffix(line, "\r") {
			return errCRLF(name)
		}
	}
	return nil
}
