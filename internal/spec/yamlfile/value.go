package yamlfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
)

// Value is a scalar, list or mapping that knows where it was written.
type Value struct {
	file string
	line int
	path string // such as functions[2].env
	node *yaml.Node
}

// Decoder stores one value, or says what is wrong with it through Value.Errorf.
type Decoder func(Value) error

// Entry is one key of a mapping.
type Entry struct {
	Key   string
	Value Value
}

func (v Value) child(path string, line int, node *yaml.Node) Value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Value{file: v.file, line: line, path: path, node: node}
}

// Where returns the value's position, as in "node.yaml:7: functions[0].url".
func (v Value) Where() string {
	if v.path == "" {
		return fmt.Sprintf("%s:%d", v.file, v.line)
	}
	return fmt.Sprintf("%s:%d: %s", v.file, v.line, v.path)
}

// Errorf is fmt.Errorf with the value's position in front.
func (v Value) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", v.Where(), fmt.Errorf(format, args...))
}

// Blame gives err the position of key among the values that Fields returned
// for v, or that of v if the key was left out.
func (v Value) Blame(set map[string]Value, key string, err error) error {
	if value, ok := set[key]; ok {
		v = value
	}
	return v.Errorf("%w", err)
}

// IsNull reports whether the value is left out, or written as null or ~.
func (v Value) IsNull() bool {
	return v.node == nil || v.node.IsZero() || v.IsScalar() && v.node.ShortTag() == "!!null"
}

// IsScalar reports whether the value is neither a list nor a mapping.
func (v Value) IsScalar() bool { return v.node != nil && v.node.Kind == yaml.ScalarNode }

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.node != nil && v.node.Kind == yaml.SequenceNode }

func (v Value) kind() string {
	switch v.node.Kind {
	case yaml.MappingNode:
		return `"key: value" pairs`
	case yaml.SequenceNode:
		return "a list"
	default:
		return "a single value"
	}
}

// Text returns a scalar as it was written, so 1.10 and 007 keep their digits.
func (v Value) Text() (string, error) {
	if v.node == nil {
		return "", nil
	}
	if !v.IsScalar() {
		return "", v.Errorf(`expected a single value, found %s; put quotes around text that starts with "[" or "{"`, v.kind())
	}
	text := v.node.Value
	if v.node.Style == 0 && (strings.HasPrefix(text, "“") || strings.HasPrefix(text, "‘")) {
		return "", v.Errorf(`the value starts with a typographic quote; use a straight one (")`)
	}
	return text, nil
}

// Items returns the elements of a list. Null is an empty list.
func (v Value) Items() ([]Value, error) {
	if v.IsNull() {
		return nil, nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return nil, v.Errorf(`expected a list, found %s; start each item with "- "`, v.kind())
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.child(fmt.Sprintf("%s[%d]", v.path, i), node.Line, node)
	}
	return items, nil
}

// Entries returns a mapping's keys in the file's order, then those that it
// merges in with "<<". Null is an empty mapping. A repeated key is an error.
func (v Value) Entries() ([]Entry, error) {
	if v.IsNull() {
		return nil, nil
	}
	if v.node.Kind != yaml.MappingNode {
		return nil, v.Errorf(`expected "key: value" pairs, with a space after the colon, found %s`, v.kind())
	}
	var entries []Entry
	var merged []*yaml.Node
	seen := make(map[string]int)
	for pair := range slices.Chunk(v.node.Content, 2) {
		at := v.child(v.path, pair[0].Line, pair[0])
		key, err := at.Text()
		if err != nil {
			return nil, err
		}
		if first, ok := seen[key]; ok {
			return nil, at.Errorf("key %.80q is already set on line %d; remove one of them", key, first)
		}
		seen[key] = at.line
		switch {
		case at.node.ShortTag() != "!!merge":
			entries = append(entries, Entry{key, v.child(v.keyPath(key), at.line, pair[1])})
		case pair[1].Kind == yaml.SequenceNode:
			merged = pair[1].Content
		default:
			merged = pair[1:]
		}
	}
	for _, node := range merged {
		inherited, err := v.child(v.path, node.Line, node).Entries()
		if err != nil {
			return nil, err
		}
		for _, entry := range inherited {
			if _, ok := seen[entry.Key]; !ok {
				seen[entry.Key] = entry.Value.line
				entries = append(entries, entry)
			}
		}
	}
	return entries, nil
}

func (v Value) keyPath(key string) string {
	if quoted := fmt.Sprintf("%.80q", key); quoted != `"`+key+`"` {
		key = quoted
	}
	if v.path == "" {
		return key
	}
	return v.path + "." + key
}

// Fields hands each value of a mapping to the decoder for its key, and refuses
// keys that have none. A null value counts as left out. It returns the values
// that were set, for errors that concern several keys.
func (v Value) Fields(decoders map[string]Decoder) (map[string]Value, error) {
	entries, err := v.Entries()
	if err != nil {
		return nil, err
	}
	set := make(map[string]Value, len(entries))
	for _, entry := range entries {
		decode, ok := decoders[entry.Key]
		if !ok {
			hint := suggest.Hint(entry.Key, slices.Sorted(maps.Keys(decoders)))
			if before, _, ok := strings.Cut(entry.Key, ":"); ok && decoders[before] != nil {
				hint = "put a space after the colon"
			}
			v.line = entry.Value.line
			return nil, v.Errorf("unknown key %.80q; %s", entry.Key, hint)
		}
		if entry.Value.IsNull() {
			continue
		}
		if err := decode(entry.Value); err != nil {
			return nil, err
		}
		set[entry.Key] = entry.Value
	}
	return set, nil
}

// Scalar returns a Decoder that parses a scalar, less any space around it,
// into target.
func Scalar[T any](target *T, parse func(string) (T, error)) Decoder {
	return func(v Value) error {
		text, err := v.Text()
		if err != nil {
			return err
		}
		parsed, err := parse(strings.TrimSpace(text))
		if err != nil {
			return v.Errorf("%w", err)
		}
		*target = parsed
		return nil
	}
}
