package adminapi

import (
	"fmt"
	"net/url"
	"time"
)

// MaxEvents is the most events that one request gets.
const MaxEvents = 10_000

// Period selects history by its time. A zero time is no bound.
type Period struct{ Since, Until time.Time }

// ParsePeriod reads the since and until of a query.
func ParsePeriod(query url.Values) (p Period, err error) {
	read := func(name string) (t time.Time) {
		if text := query.Get(name); text != "" && err == nil {
			if t, err = time.Parse(time.RFC3339, text); err != nil {
				err = fmt.Errorf("%s is %.40q; write it like 2026-01-31T09:30:00Z", name, text)
			}
		}
		return t
	}
	p = Period{read("since"), read("until")}
	return p, err
}

// Query is the reverse of ParsePeriod.
func (p Period) Query() url.Values {
	query := url.Values{}
	for name, t := range map[string]time.Time{"since": p.Since, "until": p.Until} {
		if !t.IsZero() {
			query.Set(name, t.UTC().Format(time.RFC3339Nano))
		}
	}
	return query
}

// LogQuery selects lines of output.
type LogQuery struct {
	Period
	// Tail is how many of the earlier lines are wanted, or negative for all.
	Tail int
	// Follow goes on with new lines.
	Follow bool
	// Crashes selects failures, each with the lines that led up to it.
	Crashes bool
}
