package adminapi

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Release says how a new revision takes over. The zero value has it judged on live calls.
// It is the query of a deploy, and for Force also of a restart and of setting a secret.
type Release struct {
	// Canary, unless zero, holds it at that percentage of the calls until a promotion or rollback.
	Canary float64
	// Force leaves out the trial.
	Force bool
}

// Query returns the text to append to a path.
func (r Release) Query() string {
	switch {
	case r.Force:
		return "?force=true"
	case r.Canary != 0:
		return "?canary=" + strconv.FormatFloat(r.Canary, 'f', -1, 64)
	}
	return ""
}

// ParseRelease is the reverse of Query.
func ParseRelease(query url.Values) (r Release, err error) {
	if query.Has("force") {
		if r.Force, err = strconv.ParseBool(query.Get("force")); err != nil {
			return r, fmt.Errorf("force is %.40q; it must be true or false", query.Get("force"))
		}
	}
	if !query.Has("canary") {
		return r, nil
	}
	if r.Force {
		return r, errors.New("a canary cannot be forced; give one or the other")
	}
	r.Canary, err = ParseCanary(query.Get("canary"))
	return r, err
}

// ParseCanary reads a percentage, with or without its sign.
func ParseCanary(text string) (float64, error) {
	percent, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if usable := percent >= 0.01 && percent < 100; err != nil || !usable {
		return 0, fmt.Errorf("%.40q is no share for a canary; give a percentage from 0.01 to below 100, such as 10", text)
	}
	return percent, nil
}

// Trial is a revision that is being compared with the one that serves.
type Trial struct {
	Revision int       `json:"revision"`
	Deployed time.Time `json:"deployed"`
	By       string    `json:"by,omitempty"`
	// Canary is as in Release.
	Canary float64 `json:"canary,omitempty"`
	// Holding is set once a canary has come up, after which nothing takes it back.
	Holding bool `json:"holding,omitempty"`
	// Functions are those that it changes or adds.
	Functions []Comparison `json:"functions"`
}

// Comparison has a function's calls since its trial began, or its app's owner changed.
type Comparison struct {
	Function string `json:"function"`
	// Percent is the new revision's share on the nodes that run both. It is 0 if calls are not split.
	Percent float64 `json:"percent"`
	Old     Calls   `json:"old"`
	New     Calls   `json:"new"`
	// Worse says how the new revision is worse, if that is beyond doubt.
	Worse string `json:"worse,omitempty"`
}

// Calls are those that have ended. Late ones did not fail, but missed their deadline or
// were given up by their client.
type Calls struct {
	Calls  int64   `json:"calls"`
	Failed int64   `json:"failed"`
	Late   int64   `json:"late"`
	MeanMS float64 `json:"mean_ms"`
}

// TakenBack is a release that failed its trial. The catalogue stores it in this form.
type TakenBack struct {
	Revision int       `json:"revision"`
	Deployed time.Time `json:"deployed"`
	// Began is later than Deployed for a restart.
	Began    time.Time `json:"began"`
	Function string    `json:"function"`
	Reason   string    `json:"reason"`
	// Instances are the IDs of some that it had then, by which to find their output.
	Instances []string `json:"instances,omitempty"`
	// Stderr is the last output of one that crashed. It may hold a secret, so it is not
	// stored, and only the owner that saw it knows it.
	Stderr []string `json:"stderr,omitempty"`
}
