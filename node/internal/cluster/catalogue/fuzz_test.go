package catalogue

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/cataloguev1"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func FuzzEntry(f *testing.F) {
	for _, e := range []Entry{
		{}, {Key: "app/a", Value: []byte("{}"), Stamp: Stamp{5, "n"}, seen: []Stamp{{4, "m"}}}, {Key: "k", Deleted: true, Stamp: Stamp{maxTime, "n"}},
		{Key: "k", Stamp: Stamp{maxTime + 1, "n"}}, {Key: "\x1b", Stamp: Stamp{1, "n"}},
	} {
		data, _ := proto.Marshal(e.wire()) // It is valid.
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var wire, passed cataloguev1.Entry
		if proto.Unmarshal(data, &wire) != nil {
			return
		}
		e := entryFromWire(&wire)
		winners, _, refused := newReplica("self").merge([]Entry{e, e})
		if (refused == nil) != (len(winners) == 1) {
			t.Fatalf("%d entries won, and the error is %v", len(winners), refused)
		}
		if refused != nil {
			return
		}
		// Unless the next node works out the same version, the two never converge.
		data, err := proto.Marshal(e.wire())
		must.Succeed(t, err)
		must.Succeed(t, proto.Unmarshal(data, &passed))
		if again := entryFromWire(&passed); again.version() != e.version() || again.check() != nil {
			t.Fatalf("%+v is passed on as %+v", e, again)
		}
	})
}

func FuzzSealedSecret(f *testing.F) {
	f.Add("word", []byte("hush"), []byte{0})
	f.Add("", []byte{}, []byte{0, 0, 1})
	f.Add("word", []byte("hush"), append(make([]byte, bodyAt), 1))
	key := clusterkey.Generate()
	f.Fuzz(func(t *testing.T, name string, value, flips []byte) {
		sealed, err := SealSecret(name, value, key)
		if err != nil {
			return
		}
		changed := bytes.Clone(sealed)
		for i, flip := range flips {
			changed[i%len(changed)] ^= flip
		}
		if opened, err := OpenSecret(name, changed, key); (err == nil) != bytes.Equal(changed, sealed) || err == nil && !bytes.Equal(opened, value) {
			t.Fatalf("it opens as %q, %v", opened, err)
		}
		for _, wrong := range [][]byte{flips, sealed[:len(flips)%len(sealed)]} {
			if _, err := OpenSecret(name, wrong, key); err == nil {
				t.Fatalf("%x opens, but was never sealed", wrong)
			}
		}
	})
}
