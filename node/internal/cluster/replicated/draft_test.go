package replicated

import (
	"bytes"
	"crypto/rand"
	"os"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestADraftOutlastsSweepsAndFailedWrites(t *testing.T) {
	c := newCluster(t, 3)
	c.nodes[0].create()
	c.reaches(adminapi.StoreRedundant, 3)
	value := make([]byte, 3*chunkSize)
	rand.Read(value)
	for _, size := range []int{0, 100, len(value)} {
		c.with("the draft is written", func(_ *node, l *Lease) bool {
			d := l.Draft()
			defer d.Close()
			must.Get(d.Write(value[:size/2]))
			l.r.sweep(time.Now().Add(2 * orphanAge))
			must.Get(d.Write(value[size/2 : size]))
			if l.Write(l, Change{Key: "k", Draft: d}, Change{Key: ""}) == nil {
				t.Fatal("an empty key was taken")
			}
			l.r.sweep(time.Now().Add(2 * orphanAge))
			return l.Write(l, Change{Key: "k", Draft: d}) == nil
		})
		c.with("a part is read", func(_ *node, l *Lease) bool {
			var part bytes.Buffer
			if l.ReadPart("k", 1, int64(size), &part) == nil {
				t.Fatal("it read past the end")
			}
			return l.ReadPart("k", int64(size/2), int64(size/4), &part) == nil && bytes.Equal(part.Bytes(), value[size/2:][:size/4])
		})
	}
	c.nodes[0].wipe()
	c.has("k", value)

	c.with("a draft is given up", func(_ *node, l *Lease) bool {
		d := l.Draft()
		must.Get(d.Write(value))
		path := d.pending.file.Name()
		d.Close()
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s is left", path)
		}
		return true
	})
}
