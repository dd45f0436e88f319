package suggest

import (
	"strings"
	"testing"
)

func TestClosestFindsTheIntendedWord(t *testing.T) {
	options := []string{"name", "data_dir", "slots", "ui", "policy", "policy_options", "cluster_key_file"}
	for word, want := range map[string]string{
		"slot": "slots", "iu": "ui", "dataDir": "data_dir", "DATA-DIR": "data_dir",
		"polcy": "policy", "policy_option": "policy_options", "cluster": "cluster_key_file",
		"": "", "x": "", "banana": "", strings.Repeat("name", 1000): "",
	} {
		if got, ok := Closest(word, options); got != want || ok != (want != "") {
			t.Errorf("Closest(%.20q) = %q, %v; want %q", word, got, ok, want)
		}
	}
}

func TestHint(t *testing.T) {
	for _, c := range []struct {
		word    string
		options []string
		want    string
	}{
		{"exce", []string{"http", "exec"}, `did you mean "exec"?`},
		{"docker", []string{"http", "exec"}, "choose from http, exec"},
		{"docker", []string{"a\nb"}, `choose from "a\nb"`},
		{"docker", nil, "there are none to choose from"},
		{"docker", strings.Fields(strings.Repeat("a ", 45)), "choose from " + strings.Repeat("a, ", 39) + "a and 5 more"},
	} {
		if got := Hint(c.word, c.options); got != c.want {
			t.Errorf("Hint(%q) = %q, want %q", c.word, got, c.want)
		}
	}
}
