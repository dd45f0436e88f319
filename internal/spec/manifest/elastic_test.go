package manifest

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func parseElastic(text string) (App, error) {
	return Parse("app.yaml", []byte("app: a\nfunctions:\n- name: f\n  command: [sort]\n  memory: 1GiB\n  elastic: "+text), "")
}

func TestElasticSurvivesJSON(t *testing.T) {
	for text, want := range map[string]Elastic{
		"false": {},
		"true":  {Penalty: Fitted},
		"{}":    {Penalty: Fitted},
		"{floor: 32MiB, penalty: STEP, slowdown: 1.5, duration: 2m}": {32 << 20, "step", 1.5, Duration(2 * time.Minute)},
	} {
		app, err := parseElastic(text)
		if err == nil {
			encoded, _ := json.Marshal(app)
			app, err = ParseJSON(encoded)
		}
		if err != nil || app.Functions[0].Elastic != want {
			t.Errorf("%s: got %+v, %v", text, app.Functions, err)
		}
	}
}

func TestElasticMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"32MiB":                           "give true, false or settings",
		"{floor: 1GiB}":                   "below the function's memory",
		"{penalty: step}":                 `needs a "slowdown"`,
		"{penalty: power1, slowdown: 2}":  `takes no "slowdown"`,
		"{penalty: sawtoth, slowdown: 2}": "sawtooth",
		"{slowdown: NaN}":                 "not a factor",
		"true\n  stateful: true":          "cannot run",
	} {
		if _, err := parseElastic(text); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "app.yaml:6:") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
