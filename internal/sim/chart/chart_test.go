package chart

import (
	"encoding/xml"
	"math"
	"strings"
	"testing"
)

func TestValuesAreDrawnWhereTheAxesSay(t *testing.T) {
	name := Series{Name: "<b>\x1b"}
	lines := Lines{X: Linear(4, 4, " s"), Y: Linear(100, 5, "%"), Lines: []Line{{name, Buckets([]float64{0, 50, math.NaN(), 900}, 4)}}}
	bars := Bars{X: Seconds(93), Bars: []Bar{{Name: "a", Parts: []Part{{name, 25}, {name, math.NaN()}, {name, 25}}, Margin: 10}}}
	var picture strings.Builder
	if err := Write(&picture, name.Name, 2, lines, bars, bars); err != nil {
		t.Fatal(err)
	}
	for what, want := range map[string]string{
		"a line with a gap and a value off the axis": `d="M110.5 238.0h0L231.5 138.0M473.5 38.0h0"`,
		"the second part of a bar":                   `<rect x="137.8" y="38.0" width="110.8"`,
		"an error bar":                               `d="M204.2 42.0v8m0 -4H292.8`,
		"a round last tick":                          ">100 s<",
		"a row below the taller chart":               "translate(0 320)",
		"a name as text":                             ">&lt;b&gt;\ufffd<",
	} {
		if !strings.Contains(picture.String(), want) {
			t.Errorf("%s is missing: no %s in\n%s", what, want, &picture)
		}
	}
	if err := xml.Unmarshal([]byte(picture.String()), new(struct{})); err != nil {
		t.Error(err)
	}
}
