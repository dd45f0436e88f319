// Package yamlfile owns the reading of YAML files that people write by hand.
//
// It is lenient about how a file was saved (byte order mark, UTF-16, CRLF,
// quoted numbers) and strict about what it says: an unknown key, a duplicate
// key or a bad value is an error that starts with "file:line:". Size, nesting
// and alias expansion are bounded before a caller sees any value.
//
// A caller gets the root Value from Read or Parse and walks it with
// Value.Fields, Value.Items and Scalar. The Parse functions for scalars take
// plain text, so that flags and variables can follow the same rules.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/dunlin-faas/dunlin/internal/sys/textfile"
)

const (
	maxFileSize = 4 << 20
	maxDepth    = 32
	// maxValues and maxText count an aliased value each time it is used.
	maxValues = 500_000
	maxText   = 4 * maxFileSize
	// maxMarks applies before parsing. The library bounds depth and aliases but not
	// the number of values, and allocates 3.6 GiB for a list of maxFileSize.
	maxMarks = 250_000
)

// Read parses the file at path.
func Read(path string) (Value, error) {
	data, err := textfile.Head(path, maxFileSize+1)
	if err != nil {
		return Value{}, err
	}
	return Parse(path, data)
}

// Parse parses one YAML document; name is what errors call it. An empty
// document gives a null Value.
func Parse(name string, data []byte) (Value, error) {
	if len(data) > maxFileSize {
		return Value{}, fmt.Errorf("%s: the file is over the limit of %d MiB; check that it is the right one", name, maxFileSize>>20)
	}
	text, err := textfile.Decode(name, data)
	if err != nil {
		return Value{}, err
	}
	if marks(text) > maxMarks {
		return Value{}, fmt.Errorf("%s: the file has over %d colons, commas, quotes and other marks; use fewer values, or split it", name, maxMarks)
	}
	loader, err := yaml.NewLoader(strings.NewReader(text))
	if err != nil {
		return Value{}, fmt.Errorf("%s: %w", name, err)
	}
	root := Value{file: name, line: 1}
	for {
		var doc yaml.Node
		if err := loader.Load(&doc); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return Value{}, syntaxError(name, text, err)
		}
		node := &doc
		if doc.Kind == yaml.DocumentNode && len(doc.Content) > 0 {
			node = doc.Content[0]
		}
		next := root.child("", node.Line, node)
		if next.IsNull() {
			continue
		}
		if !root.IsNull() {
			return Value{}, next.Errorf(`a second document starts here; remove the "---" above it or split the file`)
		}
		if err := (&budget{file: name}).check(node, 0); err != nil {
			return Value{}, err
		}
		root = next
	}
}

// marks counts the characters that could be YAML's own. Between any two values
// there is one.
func marks(text string) (count int) {
	for i := range len(text) {
		inWord := i+1 < len(text) && text[i+1] > ' ' && text[i+1] < 0x80
		if strings.IndexByte(`:,[]{}"'&*!?#|>%`, text[i]) >= 0 || text[i] == '-' && !inWord {
			count++
		}
	}
	return count
}

func syntaxError(name, text string, err error) error {
	var load *yaml.LoadError
	if !errors.As(err, &load) {
		return fmt.Errorf("%s: not valid YAML: %w", name, err)
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	line := min(max(load.Mark.Line, 1), len(lines))
	source := lines[line-1]
	// The parser takes such a line for text, and stumbles only on the next.
	for i := max(line-2, 0); i < line; i++ {
		if strings.Contains(lines[i], ":\u00a0") {
			return fmt.Errorf("%s:%d: a no-break space follows the colon; use a plain space", name, i+1)
		}
	}
	indent := source[:len(source)-len(strings.TrimLeft(source, " \t-\u00a0"))]
	cause := "not valid YAML: " + load.Message
	switch {
	case strings.Contains(indent, "\t"):
		cause = "the line is indented with a tab, which YAML forbids; use spaces"
	case strings.Contains(indent, "\u00a0"):
		cause = "the line is indented with no-break spaces; use plain spaces"
	case strings.HasPrefix(source, "```"):
		cause = "the line is a Markdown code fence; remove it"
	case load.ContextMsg != "" && load.ContextMark.Line > 0 && load.ContextMark.Line != line:
		cause += fmt.Sprintf(" (%s from line %d); check the indentation, quotes and brackets", load.ContextMsg, load.ContextMark.Line)
	default:
		cause += "; check the indentation, and put quotes around a value that holds punctuation"
	}
	return fmt.Errorf("%s:%d: %s", name, line, cause)
}

// budget counts a document as if its aliases were written out, which also
// stops an alias that contains itself.
type budget struct {
	file         string
	values, text int
}

func (b *budget) check(n *yaml.Node, depth int) error {
	b.values++
	b.text += len(n.Value)
	at := Value{file: b.file, line: n.Line}
	switch {
	case depth > maxDepth:
		return at.Errorf("values nest more than %d deep, or an alias contains itself", maxDepth)
	case b.values > maxValues || b.text > maxText:
		return at.Errorf("with its aliases written out the file exceeds %d values or %d MiB; use fewer", maxValues, maxText>>20)
	case n.Style&yaml.TaggedStyle != 0 && !plainTags[n.ShortTag()]:
		return at.Errorf(`YAML tags are not supported; put quotes around a value that starts with "!"`)
	case n.Kind == yaml.AliasNode:
		return b.check(n.Alias, depth+1)
	}
	for _, child := range n.Content {
		if err := b.check(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// plainTags are the explicit tags that leave the meaning of a value as written.
var plainTags = map[string]bool{
	"!!str": true, "!!int": true, "!!float": true, "!!bool": true,
	"!!null": true, "!!map": true, "!!seq": true, "!!merge": true,
}
