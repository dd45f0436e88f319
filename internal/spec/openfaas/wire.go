// Package openfaas owns OpenFaaS's descriptions of a function, on the wire and in
// a stack.yml, and their translation to and from manifests. A function becomes an
// app of its own, whether faas-cli or dunlin deploys it.
//
// What a manifest has no place for, but a client expects to read back, is kept in
// one reserved annotation.
//
// This package is only the formats, which the command and the node share. The
// gateway routes that take them are in node/internal/api/openfaas.
package openfaas

import (
	"cmp"
	"fmt"
	"regexp"
	"time"
)

// DefaultNamespace holds every function that names no other.
const DefaultNamespace = "openfaas-fn"

// Spec is what a deployment and a status have in common.
type Spec struct {
	Image       string            `json:"image"`
	Namespace   string            `json:"namespace,omitempty"`
	EnvProcess  string            `json:"envProcess,omitempty"`
	EnvVars     map[string]string `json:"envVars,omitempty"`
	Constraints []string          `json:"constraints,omitempty"`
	Secrets     []string          `json:"secrets,omitempty"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	Limits      *Resources        `json:"limits,omitempty"`
	Requests    *Resources        `json:"requests,omitempty"`
	ReadOnly    bool              `json:"readOnlyRootFilesystem,omitempty"`
}

// Resources are quantities as Kubernetes writes them, such as 128Mi and 100m.
type Resources struct {
	Memory string `json:"memory,omitempty"`
	CPU    string `json:"cpu,omitempty"`
}

// Deployment asks for a function.
type Deployment struct {
	Service string `json:"service"`
	Spec
}

// Status describes a function.
type Status struct {
	Name string `json:"name"`
	Spec
	Replicas          int       `json:"replicas"`
	AvailableReplicas int       `json:"availableReplicas"`
	InvocationCount   float64   `json:"invocationCount"`
	CreatedAt         time.Time `json:"createdAt"`
	Usage             *Usage    `json:"usage,omitempty"`
}

// Usage is that of all replicas together. CPU is in thousandths of a core.
type Usage struct {
	CPU              float64 `json:"cpu"`
	TotalMemoryBytes float64 `json:"totalMemoryBytes"`
}

// Qualify returns the name that a function or secret of a namespace has in the
// cluster, which has one space of names.
func Qualify(name, namespace string) string {
	if namespace == "" || namespace == DefaultNamespace {
		return name
	}
	return name + "__" + namespace
}

// NamespaceOr returns the namespace, or the default one for none.
func NamespaceOr(namespace string) string { return cmp.Or(namespace, DefaultNamespace) }

var namespaceForm = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)

// CheckNamespace says why a namespace cannot have the name, if it cannot.
func CheckNamespace(name string) error {
	if len(name) > 60 || !namespaceForm.MatchString(name) {
		return fmt.Errorf(`%.80q is not a usable name for a namespace; use 1 to 60 lower-case letters and digits, with "-" between them`, name)
	}
	return nil
}
