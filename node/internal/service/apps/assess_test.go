package apps

import (
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

func TestAChangeSpreadsUntilEveryNodeHasIt(t *testing.T) {
	a := newApp("shop", record{}, catalogue.Stamp{Time: 7})
	has := func(versions map[string]int64) nodeView {
		return nodeView{status: &hostv1.StatusResponse{Versions: versions}}
	}
	current, behind := has(map[string]int64{"shop": 7}), has(map[string]int64{"shop": 6, "other": 9})
	for name, c := range map[string]struct {
		peer  nodeView
		after time.Duration
		want  bool
	}{
		"all have it":         {current, 0, false},
		"one is behind":       {behind, time.Second, true},
		"one has no such app": {has(nil), time.Second, true},
		"one stays behind":    {behind, lagLimit, false},
		"one does not answer": {nodeView{err: peers.ErrLeft}, 0, false},
	} {
		v := view{began: a.learned.Add(c.after), nodes: []nodeView{current, c.peer}}
		if got := v.spreading(a); got != c.want {
			t.Errorf("%s: spreading is %t", name, got)
		}
	}
}
