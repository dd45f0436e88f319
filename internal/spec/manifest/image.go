package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Images lists the function's image and its GPU variant's, as far as it has them.
func (f Function) Images() []string {
	return slices.DeleteFunc(slices.Compact([]string{f.Image, f.GPU.Image}), func(name string) bool { return name == "" })
}

// NeededSecrets lists the secrets that the function reads, and the one that pulls its image.
func (f Function) NeededSecrets() []string {
	if f.PullSecret == "" || slices.Contains(f.Secrets, f.PullSecret) {
		return f.Secrets
	}
	return append(slices.Clone(f.Secrets), f.PullSecret)
}

// SecretFile returns the name under which the function finds one of its secrets.
func (f Function) SecretFile(secret string) string { return strings.TrimSuffix(secret, f.SecretSuffix) }

func (f Function) checkSecretSuffix() (string, error) {
	if f.SecretSuffix == "" {
		return "", nil
	}
	if f.Image == "" {
		return "secret_suffix", errors.New(`applies only to an "image"; remove it`)
	}
	for _, name := range f.Secrets {
		if !strings.HasSuffix(name, f.SecretSuffix) {
			return "secrets", fmt.Errorf("%q does not end in the secret_suffix", name)
		}
		if err := CheckSecretName(f.SecretFile(name)); err != nil {
			return "secrets", err
		}
	}
	return "", nil
}

func (f Function) checkPullSecret() (string, error) {
	switch {
	case f.PullSecret == "":
		return "", nil
	case cmp.Or(f.Image, f.GPU.Image) == "":
		return "pull_secret", errors.New(`applies only to an "image"; remove it`)
	}
	return "pull_secret", CheckSecretName(f.PullSecret)
}
