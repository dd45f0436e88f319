package atrest

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/secure-io/sio-go"

	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestARecordOpensOnlyWholeAndAsWhatItIs(t *testing.T) {
	c, content := New(clusterkey.Generate()), []byte("Bearer hunter2")
	record := c.Seal("request 1", content)
	if len(record) != len(content)+Overhead || bytes.Contains(record, content) || !bytes.Equal(must.Get(c.Open("request 1", record)), content) {
		t.Fatalf("the record is %q", record)
	}
	if _, err := c.Open("request 2", record); !errors.Is(err, datadir.ErrDamaged) {
		t.Errorf("under another label: %v", err)
	}
	for i := range record {
		changed := bytes.Clone(record)
		changed[i] ^= 1
		for _, bad := range [][]byte{changed, record[:i]} {
			if _, err := c.Open("request 1", bad); !errors.Is(err, datadir.ErrDamaged) {
				t.Errorf("changed or cut at %d: %v", i, err)
			}
		}
	}
}

func TestRecordsOutliveTheirKey(t *testing.T) {
	old, next := clusterkey.Generate(), clusterkey.Generate()
	ring := clusterkey.NewRing([]clusterkey.Key{old})
	c := New(ring.Key())
	before := c.Seal("", []byte("before"))
	ring.Set([]clusterkey.Key{next})
	if _, err := New(old).Open("", c.Seal("", []byte("after"))); !errors.Is(err, ErrNoKey) {
		t.Errorf("the old key opens a new record: %v", err)
	}
	restarted := New(ring.Key())
	if _, err := restarted.Open("", before); !errors.Is(err, ErrNoKey) {
		t.Errorf("without the old key: %v", err)
	}
	ring.SetFormer(old.WrappingKeyOf)
	if got := string(must.Get(restarted.Open("", before))); got != "before" {
		t.Errorf("got %q", got)
	}
}

func TestAnyStretchOfAFileReadsBack(t *testing.T) {
	c, source := New(clusterkey.Generate()), rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	near := func(limit int) int { return max(0, min(limit, random.IntN(5)*sio.BufSize+random.IntN(3)-1)) }
	for range 300 {
		content := make([]byte, near(1<<20))
		_, _ = source.Read(content)
		var file bytes.Buffer
		w, first := must.Get(c.NewWriter("f", &file)), near(len(content))
		must.Get(w.Write(content[:first]))
		must.Get(w.Write(content[first:]))
		must.Succeed(t, w.Close())

		from := near(len(content))
		size := near(len(content) - from)
		var got bytes.Buffer
		stretch := io.NewSectionReader(must.Get(c.NewReader("f", bytes.NewReader(file.Bytes()))), int64(from), int64(size))
		must.Get(io.CopyBuffer(struct{ io.Writer }{&got}, stretch, make([]byte, 4000+near(1<<20))))
		if !bytes.Equal(got.Bytes(), content[from:from+size]) {
			t.Fatalf("%d bytes from %d of %d differ", size, from, len(content))
		}

		r, err := c.NewReader("f", bytes.NewReader(file.Bytes()[:random.IntN(file.Len())]))
		if err == nil {
			_, err = r.ReadAt(make([]byte, len(content)+1), 0)
		}
		if !errors.Is(err, datadir.ErrDamaged) {
			t.Fatalf("a file of %d bytes that is cut short gives %v", len(content), err)
		}
	}
}
