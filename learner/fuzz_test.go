package learner

import (
	"bytes"
	"os"
	"testing"
)

func FuzzImport(f *testing.F) {
	for _, name := range []string{"learn", "sarsa"} {
		state, err := os.ReadFile("testdata/" + name + "-v1.json")
		if err != nil {
			f.Fatal(err)
		}
		for _, seed := range [][]byte{state, state[:len(state)/2], bytes.ReplaceAll(state, []byte("0."), []byte("1e30")), nil} {
			f.Add(name == "learn", seed)
		}
	}
	f.Fuzz(func(t *testing.T, learns bool, state []byte) {
		name := map[bool]string{true: "learn", false: "sarsa"}[learns]
		n := newNode(t, name, 2, 3)
		before := export(t, n.policy)
		if err := Import(n.policy, state); err != nil {
			if !bytes.Equal(export(t, n.policy), before) {
				t.Fatalf("the policy has changed, despite %v", err)
			}
			return
		}
		// Whatever it took, it goes on routing, and what it then saves can be loaded.
		n.practise(20)
		if err := Import(newNode(t, name, 2, 3).policy, export(t, n.policy)); err != nil {
			t.Fatalf("it cannot load its own state: %v", err)
		}
	})
}
