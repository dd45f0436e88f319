package e2e_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// Most tests share a folder with their functions, or signal them by the ID that they write
// down, so their nodes have isolation off. test/isolation tests what it keeps apart.

// isolated gives a node the default, on a machine that then takes deployed commands.
var isolated = sync.OnceValue(func() settings {
	type finding struct {
		Subject string
		OK      bool
	}
	var findings []finding
	must.Get(0, json.Unmarshal(must.Get(exec.Command(binary, "doctor", "--json", "--cgroups", "off", "--docker", "off").Output()), &findings))
	if slices.Contains(findings, finding{"isolation", true}) {
		return settings{"isolation": nil}
	}
	return settings{"isolation": "off"}
})

// processesWith lists those that have the variable, as NAME=VALUE. Off Linux it finds none.
func processesWith(variable string) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ") // The pattern is valid.
	for _, file := range files {
		if text, _ := os.ReadFile(file); bytes.Contains(text, []byte(variable+"\x00")) {
			pids = append(pids, must.Get(strconv.Atoi(filepath.Base(filepath.Dir(file)))))
		}
	}
	return pids
}
