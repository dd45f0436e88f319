package cli

import (
	"testing"
	"time"
)

func TestPeriodFlags(t *testing.T) {
	now := time.Date(2026, 2, 2, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90m": "02-02 09:30:00", "2d": "01-31 11:00:00", "0s": "02-02 11:00:00", "2026-01-31": "01-30 23:00:00",
		"2026-01-31 09:30": "01-31 08:30:00", "2026-01-31 09:30:05.250": "01-31 08:30:05.25", "2026-01-31T09:30:00-02:00": "01-31 11:30:00",
		"5": "", "-1h": "", "yesterday": "", "2026-02-30": "",
	} {
		p, err := (&periodFlags{since: text}).period(now)
		if got := p.Since.UTC().Format("01-02 15:04:05.999"); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q gives %s and %v; want %q", text, got, err, want)
		}
	}
	if _, err := (&periodFlags{since: "1h", until: "2h"}).period(now); err == nil {
		t.Error("a period that ends before it begins was taken")
	}
}
