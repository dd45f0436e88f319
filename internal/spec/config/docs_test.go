package config

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

func reference(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestReferenceListsEveryKeyAndDefault(t *testing.T) {
	text := reference(t)
	row := regexp.MustCompile("(?m)^\\| `([a-z0-9_]+)` \\|")
	for heading, decoders := range map[string]map[string]yamlfile.Decoder{
		"Settings":   new(loader).decoders(""),
		"Task types": new(TaskType).decoders(),
		"Functions":  new(Function).decoders(""),
	} {
		_, section, _ := strings.Cut(text, "\n## "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		var keys []string
		for _, match := range row.FindAllStringSubmatch(section, -1) {
			keys = append(keys, match[1])
		}
		for _, elsewhere := range regexp.MustCompile(`(?m)^\| \[.*`).FindAllString(section, -1) {
			for _, match := range regexp.MustCompile("`([a-z0-9_]+)`").FindAllStringSubmatch(elsewhere, -1) {
				keys = append(keys, match[1])
			}
		}
		slices.Sort(keys)
		expect(t, keys, slices.Sorted(maps.Keys(decoders)))
	}
	for _, link := range regexp.MustCompile(`(?m)^\| \[.*?\]\(([a-z0-9]+\.md)`).FindAllStringSubmatch(text, -1) {
		page, err := os.ReadFile("../../../docs/" + link[1])
		expect(t, err, nil)
		text += string(page)
	}
	for _, s := range settings {
		if row := "| `" + s.key + "` |"; !strings.Contains(text, row) || s.initial != "" && !strings.Contains(text, row+" `"+s.initial+"` |") {
			t.Errorf("the manual lacks a row for %s, with the default %q", s.key, s.initial)
		}
	}
}

func TestReferenceExampleLoads(t *testing.T) {
	_, example, _ := strings.Cut(reference(t), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	expect(t, len(mustLoad(t, example).Functions), 3)
}
