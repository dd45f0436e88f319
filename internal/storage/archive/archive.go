// Package archive owns the form in which a function's files travel: a tar
// archive, known by its SHA-256.
//
// Pack gives the same bytes for the same names, contents and executable bits.
// Unpack trusts nothing in an archive: it makes only folders, plain files and
// links that stay inside, within a bound on their size and number.
package archive

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

const (
	maxEntries = 200_000
	// maxName is macOS's limit on a path, the shortest among the systems served.
	maxName  = 1024
	maxDepth = 64
)

var hashForm = regexp.MustCompile(`^[0-9a-f]+$`)

// CheckHash says why the text is not an archive's hash, if it is not. One that
// passes is safe as a file's name.
func CheckHash(hash string) error {
	if len(hash) != 2*sha256.Size || !hashForm.MatchString(hash) {
		return fmt.Errorf("%.80q is not a SHA-256; give 64 hexadecimal digits in lower case", hash)
	}
	return nil
}

func checkName(name string) error {
	switch {
	case len(name) > maxName || strings.Count(name, "/") >= maxDepth:
		return fmt.Errorf("the path is over %d bytes or %d folders deep; shorten it", maxName, maxDepth)
	case !fs.ValidPath(name):
		return errors.New(`a path must be relative, in UTF-8 and without ".."; rename it`)
	}
	return nil
}

// checkLink allows ".." only at the start of a target, where it climbs the real
// folders that hold the link. After another link it could lead anywhere: with
// a -> ".", the target "a/.." looks harmless and is outside.
func checkLink(name, target string) error {
	parts := slices.DeleteFunc(strings.Split(target, "/"), func(part string) bool { return part == "" || part == "." })
	up := 0
	for up < len(parts) && parts[up] == ".." {
		up++
	}
	if target == "" || len(target) > maxName || target[0] == '/' || up > strings.Count(name, "/") || slices.Contains(parts[up:], "..") {
		return fmt.Errorf("the link to %.200q may lead outside the folder; replace it with a copy, or with a direct relative link", target)
	}
	return nil
}

// budget counts what an archive holds.
type budget struct {
	maxBytes, bytes int64
	entries         int
}

func (b *budget) add(size int64) error {
	if b.entries++; b.entries > maxEntries {
		return fmt.Errorf("more than %d files and folders; leave out what the function does not need", maxEntries)
	}
	if size < 0 || size > b.maxBytes-b.bytes {
		return fmt.Errorf("the files take more than %s; leave some out, or raise max_files", humanize.IBytes(uint64(b.maxBytes)))
	}
	b.bytes += size
	return nil
}

// fileMode keeps only whether anyone could execute the file.
func fileMode(mode fs.FileMode) fs.FileMode {
	if mode&0o111 != 0 {
		return 0o555
	}
	return 0o444
}

// folderMode lets the owner write, since otherwise it could not remove the folder.
const folderMode = 0o755
