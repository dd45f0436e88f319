package openfaas

import (
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
)

func FuzzParseStack(f *testing.F) {
	example, err := os.ReadFile("testdata/stack.yml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(strings.ReplaceAll(string(example), "environment_file", "unknown"))
	for _, function := range []string{
		"{image: 'x:${TAG:-1}', environment: {a: $$b, port: 9}, limits: {memory: 128Mi, cpu: 100m}, constraints: [a==b]}",
		"{image: '${SET}', labels: {com.openfaas.scale.min: 2, com.openfaas.scale.zero: true}, namespace: dev}", "{image: '${A/b}'}", "",
	} {
		f.Add("provider: {name: openfaas}\nfunctions:\n  f: " + function)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "_file") {
			return // It could name any file on this machine.
		}
		stack, err := ParseStack("stack.yml", text, func(name string) (string, bool) { return "value", name == "SET" })
		if err != nil {
			if !errors.Is(err, ErrNotStack) && !strings.HasPrefix(err.Error(), "stack.yml:") {
				t.Fatalf("the error has no position: %v", err)
			}
			return
		}
		for _, app := range stack.Apps {
			if err := app.Validate(); err != nil || !Translated(&app.Functions[0]) {
				t.Fatalf("a node would refuse %+v: %v", app, err)
			}
		}
	})
}

func FuzzDeployment(f *testing.F) {
	for _, rest := range []string{
		`"envProcess":"cat","envVars":{"fprocess":"x","PORT":"1","exec_timeout":"90"},"secrets":["s"],"namespace":"dev"`,
		`"limits":{"memory":"128Mi","cpu":"100m"},"requests":{"cpu":"0.05"},"constraints":["node.platform.os == linux","a=b"]`,
		`"labels":{"com.openfaas.scale.min":"2","com.openfaas.scale.max":"5"},"annotations":{"com.openfaas.ready.http.path":"/r"}`,
		`"limits":{"memory":"1e99","cpu":"NaN"}`, `"annotations":{"dunlin.openfaas":"{}"}`,
	} {
		f.Add([]byte(`{"service":"f","image":"x:1",` + rest + `}`))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var d Deployment
		if json.Unmarshal(body, &d) != nil {
			return
		}
		app, _, err := d.App()
		if _, named := errors.AsType[*Remark](err); named {
			return
		} else if err != nil {
			t.Fatalf("the error names no key: %v", err)
		}
		// Clients read a function and deploy what they have read.
		first := Describe(&app.Functions[0])
		again, _, err := Deployment{first.Name, first.Spec}.App()
		if err != nil {
			t.Fatalf("its own description is refused: %v", err)
		}
		if second := Describe(&again.Functions[0]); first.Name != d.Service || first.Image != d.Image || !reflect.DeepEqual(first, second) {
			t.Fatalf("it is described as %+v, and then as %+v", first, second)
		}
	})
}
