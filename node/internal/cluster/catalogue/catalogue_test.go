package catalogue

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func configFor(t *testing.T, id string) Config {
	return Config{Path: t.TempDir() + "/catalogue.db", NodeID: id}
}

func open(t *testing.T, config Config) *Catalogue {
	t.Helper()
	c, err := Open(config)
	must.Succeed(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func put(t *testing.T, c *Catalogue, key, value string) Entry {
	t.Helper()
	e, err := c.Put(key, []byte(value))
	must.Succeed(t, err)
	return e
}

func listing(c *Catalogue, prefix string) string {
	var pairs []string
	for _, e := range c.List(prefix) {
		pairs = append(pairs, e.Key+"="+string(e.Value))
	}
	return strings.Join(pairs, " ")
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must.Succeed(t, err)
	return data
}

func TestWritesSurviveARestart(t *testing.T) {
	config := configFor(t, "a")
	c := open(t, config)
	changed, stop := c.Watch()
	defer stop()
	for _, key := range []string{"app/c", "app/b", "app/a", "secret/a"} {
		put(t, c, key, "1")
	}
	_, err := c.Delete("app/b")
	must.Succeed(t, err)
	expect(t, len(changed), 1)
	must.Succeed(t, c.Close())
	_, err = c.Put("app/unwritten", nil)
	expectError(t, err, "not open")
	again := open(t, config)
	expect(t, listing(again, "app/"), "app/a=1 app/c=1")
	expect(t, again.Digest(), c.Digest())
}

func TestUpdateIsAtomic(t *testing.T) {
	c := open(t, configFor(t, "a"))
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			_, err := c.Update("k", func(old []byte) ([]byte, error) { return append(old, 'x'), nil })
			expect(t, err, nil)
		})
	}
	writers.Wait()
	refusal := errors.New("no")
	_, err := c.Update("k", func(old []byte) ([]byte, error) { clear(old); return old, refusal })
	expect(t, err, refusal)
	expect(t, listing(c, ""), "k=xxxxxxxx")
	_, err = c.Put("k", make([]byte, maxValue+1))
	expectError(t, err, "over the limit")
}

func TestFilesThatCannotBeUsedAreLeftAlone(t *testing.T) {
	config := configFor(t, "a")
	c := open(t, config)
	put(t, c, "k", "the value")
	sound := read(t, config.Path)
	must.Succeed(t, c.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(boltstore.MetaBucket).Put([]byte("format"), []byte("2")) }))
	must.Succeed(t, c.Close())
	for _, bad := range []struct {
		data []byte
		want string
	}{
		{read(t, config.Path), `in format "2"`},
		{bytes.ReplaceAll(sound, []byte("the value"), []byte("THE VALUE")), "fails its checksum"},
		{bytes.Repeat([]byte("text"), 9000), "damaged"},
		{sound[:2*os.Getpagesize()], "damaged"},
	} {
		config := configFor(t, "a")
		must.Succeed(t, os.WriteFile(config.Path, bad.data, 0o600))
		_, err := Open(config)
		expectError(t, err, bad.want)
		expect(t, bytes.Equal(read(t, config.Path), bad.data), true)
	}
}

func TestSecretsOpenOnlyWithTheirNameAndKey(t *testing.T) {
	old, next, plaintext := clusterkey.Generate(), clusterkey.Generate(), []byte("correct horse")
	sealed, err := SealSecret("db", plaintext, old)
	must.Succeed(t, err)
	expect(t, bytes.Contains(sealed, plaintext), false)
	_, err = OpenSecret("other", sealed, old)
	expectError(t, err, "another name")
	for i := range sealed {
		changed := bytes.Clone(sealed)
		changed[i] ^= 2
		for _, bad := range [][]byte{changed, sealed[:i]} {
			if _, err := OpenSecret("db", bad, old); err == nil {
				t.Errorf("opened despite damage at byte %d", i)
			}
		}
	}
	_, err = OpenSecret("db", append([]byte{2}, sealed[1:]...), old)
	expectError(t, err, "in format 2")

	got, err := OpenSecret("db", sealed, next, old)
	must.Succeed(t, err)
	expect(t, got, plaintext)
	_, err = OpenSecret("db", sealed, next)
	expect(t, errors.Is(err, errOtherKey), true)
}
