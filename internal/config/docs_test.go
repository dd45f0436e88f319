package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func reference(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestReferenceListsEveryKeyAndDefault(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	var text string
	for _, page := range pages {
		content, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		text += string(content)
	}
	for _, s := range settings {
		if row := "| `" + s.key + "` |"; !strings.Contains(text, row) || s.initial != "" && !strings.Contains(text, row+" `"+s.initial+"` |") {
			t.Errorf("the manual lacks %s, or its default %q", s.key, s.initial)
		}
	}
}

func TestReferenceExampleLoads(t *testing.T) {
	_, example, _ := strings.Cut(reference(t), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	expect(t, len(mustLoad(t, example).Functions), 3)
}
