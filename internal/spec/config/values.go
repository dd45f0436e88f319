package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
	"github.com/dunlin-faas/dunlin/internal/sys/textfile"
)

const (
	maxName  = 63
	maxToken = 4096
	maxSize  = 1 << 60
)

// ReadToken returns the token in the file at path, without the white space or
// byte order mark that an editor may have added.
func ReadToken(path string) (string, error) {
	text, err := textfile.Read(path, 4*maxToken)
	if err != nil {
		return "", err
	}
	token, err := parseToken(strings.TrimSpace(text))
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return token, nil
}

// parseToken keeps the token out of its errors.
func parseToken(text string) (string, error) {
	if text == "" || len(text) > maxToken || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", fmt.Errorf("a token must be one line of 1 to %d printable ASCII characters", maxToken)
	}
	return text, nil
}

// optional lets an empty value undo one from a weaker source.
func optional(parse func(string) (string, error)) func(string) (string, error) {
	return func(text string) (string, error) {
		if text == "" {
			return "", nil
		}
		return parse(text)
	}
}

func printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) })
}

func parseNodeName(text string) (string, error) {
	if text == "" || len(text) > maxName || !printable(text) {
		return "", fmt.Errorf("%.80q is not a usable name; use 1 to %d bytes of printable text", text, maxName)
	}
	return text, nil
}

func parseWord(text string) (string, error) {
	if text == "" || !printable(text) || strings.Contains(text, " ") {
		return "", fmt.Errorf("%.80q is not a name; give one word", text)
	}
	return text, nil
}

// ParsePath returns an absolute path, or "" for none. A relative one starts at
// dir, or at the working directory if dir is empty.
func ParsePath(text, dir string) (string, error) {
	switch {
	case text == "":
		return "", nil
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", fmt.Errorf("the path %.200q holds a control character; remove it", text)
	case text == "~" || strings.HasPrefix(text, "~/"):
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("cannot expand ~ (%w); write the full path", err)
		}
		return filepath.Join(home, text[1:]), nil
	case filepath.IsAbs(text):
		return filepath.Clean(text), nil
	}
	return filepath.Abs(filepath.Join(dir, text))
}

// parseBudget returns 0 for a budget that the node is to work out.
func parseBudget(text string) (int64, error) {
	if text == "0" || strings.EqualFold(text, Auto) {
		return 0, nil
	}
	return yamlfile.SizeBetween[int64](1<<20, maxSize)(text)
}

// parseEngine returns Auto, Off or an address in the form of DOCKER_HOST.
func parseEngine(text, dir string) (string, error) {
	if address, ok := strings.CutPrefix(text, "tcp://"); ok {
		address, err := parseDialAddress(strings.TrimSuffix(address, "/"))
		return "tcp://" + address, err
	}
	if socket := strings.TrimPrefix(text, "unix:"); socket != text || filepath.IsAbs(text) {
		if strings.Trim(socket, "/") != "" {
			address, err := parseService("unix:"+socket, dir)
			return strings.Replace(address, "unix:", "unix://", 1), err
		}
	}
	if choice, err := parseAutoOrOff(text); err == nil {
		return choice, nil
	}
	return "", fmt.Errorf("%.80q is not auto, off or an Engine's address; write one like unix:///var/run/docker.sock or tcp://127.0.0.1:2375", text)
}

// parseAutoOrOff also takes false, which YAML tools write in place of off.
func parseAutoOrOff(text string) (string, error) {
	if on, err := yamlfile.ParseBool(text); err == nil && !on {
		return Off, nil
	}
	return yamlfile.OneOf(Auto, Off)(text)
}
