package openfaas

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	substitution = regexp.MustCompile(`\$\$|\\[\\/]|\$\{[^}\n]*\}`)
	variableForm = regexp.MustCompile(`^\$\{(\w+)(?:(:?[-=])([^{]*))?\}$`)
)

// expand replaces ${NAME} and ${NAME:-DEFAULT} in a stack's text before it is
// parsed, as faas-cli does; $$, \\ and \/ lose their first character. It names the
// variables that are not set, and in its error the first substitution of another form,
// which it leaves.
func expand(path, text string, lookup func(string) (string, bool)) (expanded string, unset []string, err error) {
	var out strings.Builder
	number, added := 0, 0
	for line := range strings.Lines(text) {
		if number++; strings.HasPrefix(strings.TrimSpace(line), "#") {
			out.WriteString(line)
			continue
		}
		out.WriteString(substitution.ReplaceAllStringFunc(line, func(written string) string {
			parts := variableForm.FindStringSubmatch(written)
			switch {
			case len(written) == 2:
				return written[1:]
			case added > maxStack: // Parsing refuses it.
				return written
			case parts == nil:
				if err == nil {
					err = fmt.Errorf("%s:%d: %.80q cannot be expanded; write ${NAME}, ${NAME:-DEFAULT}, or $$ for a plain $", path, number, written)
				}
				return written
			}
			value, set := lookup(parts[1])
			if operator := parts[2]; operator != "" && (!set || value == "" && operator != "-") {
				return parts[3]
			}
			if !set {
				unset = append(unset, fmt.Sprintf("%s:%d: %.80s: the variable is not set, and is taken as empty", path, number, written))
			}
			added += len(value)
			return value
		}))
	}
	return out.String(), unset, err
}
