package config

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

var update = flag.Bool("update", false, "rewrite docs/settings.md")

const (
	docs = "../../../docs/"

	settingsHead = `<!-- Written by "go generate ./internal/spec/config". Change the settings there. -->
# Settings

Each is a key in the node's file, a flag and a variable. [Configuration](configuration.md) has the forms of values, and
the keys that hold lists or mappings.
`
)

var flagName = regexp.MustCompile(`--[a-z0-9-]+`)

// withKeys names the settings in a flag's help as the file does.
func withKeys(help string) string {
	return flagName.ReplaceAllStringFunc(help, func(name string) string {
		return "`" + strings.ReplaceAll(name[2:], "-", "_") + "`"
	})
}

func settingsPage() string {
	page := []byte(settingsHead)
	for _, section := range sections {
		page = fmt.Appendf(page, "\n## [%s](%s)\n\n| Key | Default | Meaning |\n|---|---|---|\n", section.title, section.page)
		for _, s := range section.settings {
			meaning, initial, _ := strings.Cut(withKeys(s.help), " (default: ")
			if initial = strings.TrimSuffix(initial, ")"); s.initial != "" {
				initial = "`" + s.initial + "`"
			}
			page = fmt.Appendf(page, "| `%s` | %s | %s |\n", s.key, initial, meaning)
		}
	}
	return string(page)
}

func readPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(docs + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestSettingsPageIsCurrent(t *testing.T) {
	if *update {
		expect(t, os.WriteFile(docs+"settings.md", []byte(settingsPage()), 0o644), nil)
	}
	if readPage(t, "settings.md") != settingsPage() {
		t.Error("docs/settings.md is out of date; run go generate ./internal/spec/config")
	}
}

// The keys that are not in the table of settings are described by hand.
func TestConfigurationPageListsTheOtherKeys(t *testing.T) {
	others := new(loader).decoders("")
	for _, s := range settings {
		delete(others, s.key)
	}
	for heading, decoders := range map[string]map[string]yamlfile.Decoder{
		"Settings":   others,
		"Task types": new(TaskType).decoders(),
		"Functions":  new(Function).decoders(""),
	} {
		_, section, _ := strings.Cut(readPage(t, "configuration.md"), "\n## "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		var keys []string
		for _, firstCell := range regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(section, -1) {
			keys = append(keys, regexp.MustCompile(`\w+`).FindAllString(firstCell, -1)...)
		}
		slices.Sort(keys)
		expect(t, keys, slices.Sorted(maps.Keys(decoders)))
	}
}

func TestConfigurationExampleLoads(t *testing.T) {
	_, example, _ := strings.Cut(readPage(t, "configuration.md"), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	expect(t, len(mustLoad(t, example).Functions), 3)
}
