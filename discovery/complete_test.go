package discovery

import (
	"errors"
	"testing"
)

func TestCompleteOnlyWhenNobodyIsLookedFor(t *testing.T) {
	reached := &target{seed: true, delay: firstRetry}
	for name, c := range map[string]struct {
		other *target
		want  bool
	}{
		"a seed that was reached": {reached, true},
		"a seed not yet tried":    {&target{seed: true}, false},
		"a seed that is down":     {&target{seed: true, delay: firstRetry, err: errors.New("refused")}, false},
		"a remembered peer":       {&target{delay: firstRetry}, false},
	} {
		cluster := &Cluster{targets: map[string]*target{"a:1": reached, "b:1": c.other}}
		if got := cluster.Complete(); got != c.want {
			t.Errorf("with %s: got %t", name, got)
		}
	}
}
