package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
)

// AnyArch is the key in Function.Files for architectures with no build of
// their own.
const AnyArch = "any"

// architectures are spelled as in runtime.GOARCH.
var architectures = []string{"amd64", "arm", "arm64"}

// archAliases are the names that uname, Debian and Docker use.
var archAliases = map[string]string{
	"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64",
	"aarch64": "arm64", "armv8": "arm64", "arm64v8": "arm64", "arm64/v8": "arm64",
	"armv7": "arm", "armv7l": "arm", "armhf": "arm", "arm32": "arm", "arm32v7": "arm", "arm/v7": "arm",
}

func parseArch(text string) (string, error) {
	name := strings.TrimPrefix(strings.ToLower(text), "linux/")
	name = cmp.Or(archAliases[name], name)
	if !slices.Contains(architectures, name) {
		return "", fmt.Errorf("unknown architecture %.80q; %s", text, suggest.Hint(name, architectures))
	}
	return name, nil
}

func parseFilesKey(text string) (string, error) {
	if strings.EqualFold(text, AnyArch) {
		return AnyArch, nil
	}
	return parseArch(text)
}

// FilesFor returns the hash of the archive for a node whose runtime.GOARCH is
// arch, or "" if there is none.
func (f Function) FilesFor(arch string) string { return cmp.Or(f.Files[arch], f.Files[AnyArch]) }

// Architectures returns those that both Arch and the builds in Files allow, or
// nil if the function runs on any.
func (f Function) Architectures() []string {
	if len(f.Arch) > 0 {
		return slices.Clone(f.Arch) // Validate sees to it that each has a build
	}
	if f.hasBuild(AnyArch) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(architectures), func(arch string) bool { return !f.hasBuild(arch) })
}

func (f Function) hasBuild(arch string) bool {
	return len(f.Files)+len(f.Sources) == 0 || cmp.Or(f.FilesFor(arch), f.Sources[arch], f.Sources[AnyArch]) != ""
}
