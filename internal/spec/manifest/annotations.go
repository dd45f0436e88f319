package manifest

import (
	"errors"
	"fmt"

	"github.com/dunlin-faas/dunlin/internal/spec/yamlfile"
)

// maxAnnotations bounds the keys and values of one function together, in bytes.
const maxAnnotations = 64 << 10

func (f *Function) decodeAnnotations(v yamlfile.Value) error {
	entries, err := v.Entries()
	f.Annotations = make(map[string]string, len(entries))
	for _, entry := range entries {
		if f.Annotations[entry.Key], err = entry.Value.Text(); err != nil {
			break
		}
	}
	return err
}

func (f Function) checkAnnotations() (string, error) {
	size := 0
	for key, value := range f.Annotations {
		if size += len(key) + len(value); key == "" {
			return "annotations", errors.New("an annotation needs a name")
		}
	}
	if size > maxAnnotations {
		return "annotations", fmt.Errorf("they take %d bytes; the limit is %d", size, maxAnnotations)
	}
	return "", nil
}
