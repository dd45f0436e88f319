package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// Duration is a time.Duration that JSON holds as text, such as "200ms".
type Duration time.Duration

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := yamlfile.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// ParseJSON reads an app that a client sent: it refuses unknown keys, fills in
// defaults and validates. json.Unmarshal is enough for one that was stored.
func ParseJSON(data []byte) (App, error) {
	if len(data) > MaxJSON {
		return App{}, errTooLarge
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	// A newer format is a better explanation than the unknown keys that it brings.
	var head struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return App{}, explain(err)
	}
	if err := checkFormat(head.Format); err != nil {
		return App{}, err
	}
	var outer struct {
		App
		Functions []json.RawMessage `json:"functions"`
	}
	if err := decodeStrictly(data, &outer); err != nil {
		return App{}, err
	}
	if err := checkCount(len(outer.Functions)); err != nil {
		return App{}, err
	}
	app := App{Format: format, Name: outer.Name}
	for i, raw := range outer.Functions {
		var given struct {
			Function
			Replicas struct{ Min, Max *int } `json:"replicas"`
		}
		if err := decodeStrictly(raw, &given); err != nil {
			return App{}, fmt.Errorf("functions[%d]: %w", i, err)
		}
		f := given.Function
		f.Replicas = replicasFrom(given.Replicas.Min, given.Replicas.Max)
		f.fillDefaults()
		app.Functions = append(app.Functions, f)
	}
	if err := app.Validate(); err != nil {
		return App{}, err
	}
	return app, nil
}

func decodeStrictly(data []byte, target any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(target); err != nil {
		return explain(err)
	}
	return nil
}

// explain keeps the names of Go types, and unbounded input, out of an error.
func explain(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON at byte %d: %w", syntax.Offset, err)
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return fmt.Errorf("%.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if mismatch.Field == "" {
		return fmt.Errorf("expected a JSON object, found %.40s", mismatch.Value)
	}
	return fmt.Errorf(`%s: a JSON %.40s does not fit here; durations are text such as "30s", memory is a number of bytes, and replicas is {"min": 1, "max": 4}`,
		strings.ToLower(strings.TrimPrefix(mismatch.Field, "Function.")), mismatch.Value)
}
