package loadgen

import (
	"cmp"
	"fmt"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dunlin-faas/dunlin/internal/sim/workload"
	"github.com/dunlin-faas/dunlin/internal/sys/suggest"
	"github.com/dunlin-faas/dunlin/internal/sys/textfile"
)

// maxPayloadBytes bounds all payloads together. They are held in memory, so
// that no call waits for a disk.
const maxPayloadBytes = 512 << 20

// Payload is a request body. A call draws one of those that name its task type
// or, if there are none, one of those that name no type.
type Payload struct {
	Type        string
	ContentType string
	Body        []byte
}

// LoadPayloads reads each PATH or TYPE=PATH. A directory stands for the files
// in it, hidden ones aside.
func LoadPayloads(specs []string) ([]Payload, error) {
	var payloads []Payload
	room := maxPayloadBytes
	for _, spec := range specs {
		taskType, path, typed := strings.Cut(spec, "=")
		if _, err := os.Stat(spec); err == nil || !typed {
			taskType, path = "", spec
		}
		files, err := payloadFiles(path)
		if err != nil {
			return nil, fmt.Errorf("read payload: %w", err)
		}
		for _, file := range files {
			body, err := textfile.Head(file, room+1)
			if len(body) > room {
				err = fmt.Errorf("with %s the payloads pass %d MiB; use fewer or smaller files", file, maxPayloadBytes>>20)
			}
			if err != nil {
				return nil, fmt.Errorf("read payload: %w", err)
			}
			room -= len(body)
			payloads = append(payloads, Payload{taskType, cmp.Or(mime.TypeByExtension(filepath.Ext(file)), http.DetectContentType(body)), body})
		}
	}
	return payloads, nil
}

func payloadFiles(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, e := range entries {
		file := filepath.Join(path, e.Name())
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && !strings.HasPrefix(e.Name(), ".") {
			files = append(files, file)
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("the directory %s has no files", path)
	}
	return files, nil
}

func payloadsByType(payloads []Payload, types []workload.Type) ([][]*Payload, error) {
	var names []string
	for _, t := range types {
		names = append(names, t.Name)
	}
	byType := make([][]*Payload, len(types))
	var untyped []*Payload
	for i, p := range payloads {
		switch t := slices.Index(names, p.Type); {
		case p.Type == "":
			untyped = append(untyped, &payloads[i])
		case t >= 0:
			byType[t] = append(byType[t], &payloads[i])
		default:
			named := slices.DeleteFunc(names, func(n string) bool { return n == "" })
			return nil, fmt.Errorf("a payload is for the task type %q, which no call has; %s", p.Type, suggest.Hint(p.Type, named))
		}
	}
	for t := range byType {
		if byType[t] == nil {
			byType[t] = untyped
		}
	}
	return byType, nil
}
