package openfaas

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
)

const maxStack = 4 << 20

// ErrNotStack means that a file is no stack.yml, and may be something else.
var ErrNotStack = errors.New("not an OpenFaaS stack")

// Stack is a stack.yml in the cluster's terms.
type Stack struct {
	// Apps has one for each function, in the file's order.
	Apps []manifest.App
	// Unhonoured has a line for each key that has no effect, or another. Like an
	// error, it starts with "path:line: key:".
	Unhonoured []string
}

// ParseStack reads the text of the stack.yml at path, and the environment files
// that it names. lookup gives the variables for ${NAME}.
func ParseStack(path, text string, lookup func(string) (string, bool)) (Stack, error) {
	text, unset, unexpanded := expand(path, text, lookup)
	root, err := yamlfile.Parse(path, []byte(text))
	switch {
	case err != nil && !strings.Contains("\n"+text, "\nprovider:"), err == nil && !isStack(root):
		return Stack{}, ErrNotStack
	case unexpanded != nil:
		return Stack{}, unexpanded
	case err != nil:
		return Stack{}, err
	}
	r := stackReader{Stack{Unhonoured: unset}, filepath.Dir(path)}
	set, err := r.fields(root, map[string]yamlfile.Decoder{
		"version":       yamlfile.Scalar(new(string), yamlfile.OneOf("1.0", "1")),
		"provider":      r.provider,
		"configuration": r.ignore(forBuilding),
		"functions":     r.functions,
	})
	if err == nil && len(r.Apps) == 0 {
		err = root.Blame(set, "functions", errors.New(`a stack needs at least one function under "functions"`))
	}
	return r.Stack, err
}

// isStack goes by what a manifest cannot have: a provider, or functions by name.
func isStack(root yamlfile.Value) (stack bool) {
	entries, _ := root.Entries() // Whoever reads it next says what is wrong.
	for _, e := range entries {
		if e.Key == "app" {
			return false
		}
		stack = stack || e.Key == "provider" || e.Key == "functions" && !e.Value.IsList() && !e.Value.IsScalar()
	}
	return stack
}

const forBuilding = "it is for building the image, which is left to faas-cli build"

type stackReader struct {
	Stack
	dir string
}

func (r *stackReader) cannotHonour(v yamlfile.Value, why string) {
	r.Unhonoured = append(r.Unhonoured, v.Where()+": "+why)
}

func (r *stackReader) ignore(why string) yamlfile.Decoder {
	return func(v yamlfile.Value) error {
		r.cannotHonour(v, why)
		return nil
	}
}

// fields names a key that it does not know and goes on, since faas-cli takes such a file.
func (r *stackReader) fields(v yamlfile.Value, decoders map[string]yamlfile.Decoder) (map[string]yamlfile.Value, error) {
	entries, err := v.Entries()
	if err != nil {
		return nil, err
	}
	known := slices.Sorted(maps.Keys(decoders))
	for _, e := range entries {
		if !slices.Contains(known, e.Key) {
			why := "the key is unknown"
			if closest, ok := suggest.Closest(e.Key[:min(len(e.Key), 80)], known); ok {
				why += fmt.Sprintf("; did you mean %q?", closest)
			}
			decoders[e.Key] = r.ignore(why)
		}
	}
	return v.Fields(decoders)
}

func (r *stackReader) provider(v yamlfile.Value) error {
	_, err := r.fields(v, map[string]yamlfile.Decoder{
		"name":    yamlfile.Scalar(new(string), yamlfile.OneOf("openfaas", "faas")),
		"gateway": r.ignore("the node is the one that --node or DUNLIN_NODE names"),
	})
	return err
}

func (r *stackReader) functions(v yamlfile.Value) error {
	entries, err := v.Entries()
	if len(entries) > manifest.MaxFunctions {
		return v.Errorf("more than %d functions; split the file", manifest.MaxFunctions)
	}
	for _, e := range entries {
		if err := r.function(e.Key, e.Value); err != nil {
			return err
		}
	}
	return err
}

func (r *stackReader) function(name string, v yamlfile.Value) error {
	d := Deployment{Service: name}
	var fromFiles map[string]string
	decoders := map[string]yamlfile.Decoder{
		"image":                    text(&d.Image),
		"namespace":                text(&d.Namespace),
		"fprocess":                 text(&d.EnvProcess),
		"environment":              mapping(&d.EnvVars),
		"environment_file":         each(func(file yamlfile.Value) error { return r.environmentFile(file, &fromFiles) }),
		"secrets":                  list(&d.Secrets),
		"constraints":              list(&d.Constraints),
		"labels":                   mapping(&d.Labels),
		"annotations":              mapping(&d.Annotations),
		"limits":                   r.resources(&d.Limits),
		"requests":                 r.resources(&d.Requests),
		"readonly_root_filesystem": yamlfile.Scalar(&d.ReadOnly, yamlfile.ParseBool),
		"skip_build":               yamlfile.Scalar(new(bool), yamlfile.ParseBool),
	}
	for _, key := range []string{"lang", "handler", "build_options", "build_args", "build_secrets", "platforms"} {
		decoders[key] = r.ignore(forBuilding)
	}
	if _, err := r.fields(v, decoders); err != nil {
		return err
	}
	// As with faas-cli, a file's variables win.
	if d.EnvVars == nil {
		d.EnvVars = map[string]string{}
	}
	maps.Copy(d.EnvVars, fromFiles)

	app, unhonoured, err := d.App()
	if refusal, ok := errors.AsType[*Remark](err); ok {
		return locate(v, refusal.Key).Errorf("%s", refusal.Text)
	}
	if slices.ContainsFunc(r.Apps, func(other manifest.App) bool { return other.Name == app.Name }) {
		return v.Errorf("another function has the name %s in the cluster; rename one of them", app.Name)
	}
	for _, remark := range unhonoured {
		r.cannotHonour(locate(v, remark.Key), remark.Text)
	}
	r.Apps = append(r.Apps, app)
	return err
}

// locate finds a Remark's key within a function, or as much of it as was written.
func locate(v yamlfile.Value, key string) yamlfile.Value {
	for _, part := range strings.SplitN(key, ".", 2) {
		entries, _ := v.Entries() // A list or a scalar has none.
		at := slices.IndexFunc(entries, func(e yamlfile.Entry) bool { return e.Key == part })
		if at < 0 {
			break
		}
		v = entries[at].Value
	}
	return v
}

func (r *stackReader) resources(target **Resources) yamlfile.Decoder {
	return func(v yamlfile.Value) error {
		given := new(Resources)
		*target = given
		_, err := r.fields(v, map[string]yamlfile.Decoder{"memory": text(&given.Memory), "cpu": text(&given.CPU)})
		return err
	}
}

func (r *stackReader) environmentFile(v yamlfile.Value, into *map[string]string) error {
	var path string
	if err := yamlfile.Scalar(&path, r.findFile)(v); err != nil {
		return err
	}
	root, err := yamlfile.Read(path)
	if err == nil {
		_, err = r.fields(root, map[string]yamlfile.Decoder{"environment": mapping(into)})
	}
	if err != nil {
		return v.Errorf("%w", err)
	}
	return nil
}

// findFile looks in the working directory, as faas-cli does, and then beside the stack.
func (r *stackReader) findFile(name string) (string, error) {
	var tried []string
	for _, dir := range []string{"", r.dir} {
		path, err := config.ParsePath(name, dir)
		if _, missing := os.Stat(path); err != nil || !errors.Is(missing, os.ErrNotExist) {
			return path, err
		}
		tried = append(tried, fmt.Sprintf("%.200q", path))
	}
	return "", fmt.Errorf("there is no file %s", strings.Join(slices.Compact(tried), " or "))
}

func text(target *string) yamlfile.Decoder {
	return yamlfile.Scalar(target, func(text string) (string, error) { return text, nil })
}

// mapping adds to target, and keeps each value as it was written.
func mapping(target *map[string]string) yamlfile.Decoder {
	return func(v yamlfile.Value) error {
		entries, err := v.Entries()
		if *target == nil {
			*target = map[string]string{}
		}
		for _, e := range entries {
			value, err := e.Value.Text()
			if err != nil {
				return err
			}
			if (*target)[e.Key] = value; e.Value.IsNull() {
				(*target)[e.Key] = ""
			}
		}
		return err
	}
}

func each(decode yamlfile.Decoder) yamlfile.Decoder {
	return func(v yamlfile.Value) error {
		items, err := v.Items()
		for _, item := range items {
			if err := decode(item); err != nil {
				return err
			}
		}
		return err
	}
}

func list(target *[]string) yamlfile.Decoder {
	return each(func(item yamlfile.Value) error {
		*target = append(*target, "")
		return text(&(*target)[len(*target)-1])(item)
	})
}
