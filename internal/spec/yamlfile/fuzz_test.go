package yamlfile

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

// aliasBomb stands for 10^levels values.
func aliasBomb(levels int, form string) string {
	text := "a0: &a0 {k: v}\n"
	for i := 1; i <= levels; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d "+form+"\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	return text
}

func TestHostileFilesAreRefusedInBoundedMemory(t *testing.T) {
	for name, c := range map[string]struct{ text, says string }{
		"nested lists":    {strings.Repeat("[", 1<<17), "depth"},
		"nested mappings": {strings.Repeat("{a: ", 1<<16), "depth"},
		"nested blocks":   {strings.Repeat("- ", 1<<17), "depth"},
		"closed nesting":  {strings.Repeat("[", 1000) + strings.Repeat("]", 1000), "deep"},
		"aliases":         {aliasBomb(12, "[%[2]s]"), "aliases written out"},
		"merges":          {aliasBomb(9, "{<<: [%[2]s]}"), "aliases written out"},
		"long aliases":    {"a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "aliases written out"},
		"a cycle":         {"a: &a [*a]", "contains itself"},
		"many values":     {"[" + strings.Repeat("a,", maxFileSize/2-1) + "]", "fewer values"},
		"many strings":    {"[" + strings.Repeat(`""`+"''", maxFileSize/4-1), "fewer values"},
		"many items":      {strings.Repeat("-\n", maxFileSize/2), "fewer values"},
		"size":            {strings.Repeat("#", maxFileSize+1), "limit"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Parse("f", []byte(c.text))
		runtime.ReadMemStats(&after)
		if taken := (after.TotalAlloc - before.TotalAlloc) >> 20; !strings.Contains(fmt.Sprint(err), c.says) || taken > 64 {
			t.Errorf("%s: got %.200v after allocating %d MiB", name, err, taken)
		}
	}
}

var position = regexp.MustCompile(`^f(:\d+)?: `)

// walk visits a value as callers do, and counts what it meets.
func walk(v Value, depth int, met *int) error {
	if *met++; depth > maxDepth || *met > maxValues {
		return fmt.Errorf("%d values at depth %d", *met, depth)
	}
	if v.IsScalar() {
		_, err := v.Text()
		return err
	}
	children, err := v.Items()
	if !v.IsList() {
		var entries []Entry
		entries, err = v.Entries()
		seen := map[string]bool{}
		for _, e := range entries {
			if seen[e.Key] {
				return fmt.Errorf("the key %q comes twice", e.Key)
			}
			seen[e.Key], children = true, append(children, e.Value)
		}
	}
	for i := 0; err == nil && i < len(children); i++ {
		err = walk(children[i], depth+1, met)
	}
	return err
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"", "a: 1\nb: [x, {c: ~}]\n", "a: 1\na: 2", "a: &a [*a]", "---\n---\na: 1\n---\nb: 2", "a: !x 1", "\ta: 1", "a: |\n  text\n",
		"? [a]\n: b", "b: &b {x: 1}\nc: {<<: *b, x: 2}", aliasBomb(2, "{<<: [%[2]s]}"),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		root, err := Parse("f", data)
		if err == nil {
			err = walk(root, 0, new(int))
		}
		if err != nil && !position.MatchString(err.Error()) {
			t.Fatalf("a bound was passed, or an error has no position: %v", err)
		}
	})
}

func FuzzScalars(f *testing.F) {
	for _, seed := range []string{"0", "150", "1m 30s", "-1s", "2562048h", "1.5GiB", "1,5G", "8EiB", "NaN", "9007199254740993"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text); err == nil {
			if again, err := ParseDuration(d.String()); d < 0 || again != d {
				t.Fatalf("%q is %v, which reads as %v, %v", text, d, again, err)
			}
		}
		if size, err := ParseSize(text); err == nil && size < 0 {
			t.Fatalf("%q is %d bytes", text, size)
		} else if err == nil && size < 1<<53 {
			if again, err := ParseSize(strconv.FormatInt(size, 10)); again != size {
				t.Fatalf("%q is %d bytes, which reads as %d, %v", text, size, again, err)
			}
		}
	})
}
