package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

// periodFlags are --since and --until.
type periodFlags struct{ since, until string }

func (f *periodFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.since, "since", "", "leave out what is before this `time`: an age such as 90m or 2d, or 2026-01-31, \"2026-01-31 09:30\" or RFC 3339")
	cmd.Flags().StringVar(&f.until, "until", "", "leave out what is after this `time`")
}

func (f *periodFlags) period(now time.Time) (p adminapi.Period, err error) {
	if p.Since, err = parseMoment("--since", f.since, now); err != nil {
		return p, err
	}
	if p.Until, err = parseMoment("--until", f.until, now); err == nil && !p.Until.IsZero() && p.Until.Before(p.Since) {
		err = badUsage("--until %s is before --since %s", f.until, f.since)
	}
	return p, err
}

// parseMoment takes a time without a zone as local, which is how the commands print it.
func parseMoment(flag, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if age, err := parseLifetime(text); err == nil {
		return now.Add(-age), nil
	} else if age, err := time.ParseDuration(text); err == nil && age == 0 {
		return now, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, badUsage(`%s is %.40q; give an age such as 90m or 2d, or a time such as 2026-01-31, "2026-01-31 09:30" or 2026-01-31T09:30:00Z`, flag, text)
}
