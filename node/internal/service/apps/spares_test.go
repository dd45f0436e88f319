package apps

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func withFiles(t *testing.T, n *testNode) (spec manifest.App, hash string) {
	hash = fmt.Sprintf("%x", sha256.Sum256([]byte("files")))
	must.Succeed(t, n.Files.Put(hash, strings.NewReader("files")))
	return shop("v1", 1, `,"files":{"any":"`+hash+`"}`), hash
}

func TestFilesOutliveEachOfTheirKeepers(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, "a", "b", "c", "d", "e", "f", "g", "h")
	spec, hash := withFiles(t, nodes["a"])
	holders := func() (names []string) {
		for name, n := range nodes {
			if n.Files.Has(hash) {
				names = append(names, name)
			}
		}
		return names
	}
	lose := func(name string) {
		gone := nodes[name]
		self := gone.Peers.Members()[0]
		gone.Close()
		gone.member.Leave()
		delete(nodes, name)
		for _, n := range nodes {
			n.PeerLeft(self)
		}
	}
	must.Get(nodes["a"].Deploy(t.Context(), spec))
	if len(holders()) < 2 {
		t.Fatal("the deploy was acknowledged with one copy")
	}
	restocked := func() bool { return len(holders()) >= keepers }
	must.Eventually(t, "there are three copies", restocked)
	lose("a")
	must.Eventually(t, "there are three again", restocked)

	drained := holders()
	for _, name := range drained {
		must.Get(nodes[name].SetDrained(t.Context(), name, true))
	}
	if !slices.ContainsFunc(holders(), func(name string) bool { return !slices.Contains(drained, name) }) {
		t.Fatalf("only the drained nodes %v have the files", drained)
	}
}

func TestADeployWhoseFilesNoPeerTakesIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, "a", "b")
	nodes["b"].Close() // It still stores the catalogue, but fetches nothing.
	spec, _ := withFiles(t, nodes["a"])
	must.Eventually(t, "the deploy is refused for its files", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := nodes["a"].Deploy(ctx, spec)
		if err == nil {
			t.Fatal("it was acknowledged")
		}
		return strings.Contains(err.Error(), "no other node has stored the files")
	})
}
