package cgroup

import (
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// FuzzFiles reads plain files in a folder, and signals nothing.
func FuzzFiles(f *testing.F) {
	for _, seed := range []string{
		"", "max 100000\n", "50000 100000\n", "-1\n", "5 0\n", "usage_usec 1500\nthrottled_usec 700\n", "usage_usec", "0\n1\n-7\n",
		"9223372036854775807 9223372036854775807",
	} {
		f.Add(seed)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		(&fake{t: t}).put(dir, "cpu.stat", text, "cpu.max", text, "cgroup.procs", text)
		if n, err := number(dir, "cpu.stat", "usage_usec"); err == nil {
			fields := strings.Fields(text)
			at := slices.Index(fields, "usage_usec")
			if want, err := strconv.ParseInt(fields[at+1], 10, 64); at < 0 || err != nil || n != want {
				t.Fatalf("it reads %d", n)
			}
		}
		if q := (&Tree{version: 2}).quotaIn(dir); !(q.Cores >= 0) || math.IsInf(q.Cores, 0) {
			t.Fatalf("the quota is %+v", q)
		}
		// kill takes 0 and negative numbers for whole groups of processes.
		for _, pid := range (&Group{dirs: map[string]string{cpu: dir}}).Members() {
			if pid <= 0 || pid == os.Getpid() {
				t.Fatalf("%d would be killed", pid)
			}
		}
	})
}
