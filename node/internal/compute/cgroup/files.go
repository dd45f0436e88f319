package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// write never creates the file: a missing one is a missing feature.
func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func exists(dir, file string) bool {
	_, err := os.Stat(filepath.Join(dir, file))
	return err == nil
}

// words returns nothing for a file that cannot be read.
func words(dir, file string) []string {
	data, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.Fields(string(data))
}

// number reads the value after key, or the file's first if key is empty.
func number(dir, file, key string) (int64, error) {
	path := filepath.Join(dir, file)
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(data))
	at := slices.Index(fields, key) + 1
	if at == len(fields) || at == 0 && key != "" {
		return 0, fmt.Errorf("%s has no value for %q", path, key)
	}
	n, err := strconv.ParseInt(fields[at], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return n, nil
}

// distinct lists each folder once, though controllers may share one.
func distinct(dirs map[string]string) []string {
	return slices.Compact(slices.Sorted(maps.Values(dirs)))
}

// children names the cgroups directly below any of dirs.
func children(dirs map[string]string) []string {
	var names []string
	for _, dir := range distinct(dirs) {
		entries, _ := os.ReadDir(dir) // A folder that has gone has no children.
		for _, entry := range entries {
			if entry.IsDir() {
				names = append(names, entry.Name())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
