package jobs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// mixed has inputs for the log and for a file, and one that is held.
var mixed = []string{"small", "", strings.Repeat("large ", 50_000), "hold" + strings.Repeat(" on", 50_000)}

func (n *node) get(id string) func() error {
	return func() error {
		_, err := n.Get(n.c.t.Context(), id, false, 0)
		return err
	}
}

func (n *node) files() []string {
	return must.Get(filepath.Glob(filepath.Join(n.config.DataDir, datadir.StoreFolder, "*", strings.Repeat("?", 16))))
}

func TestAJobOutlivesTheNodeThatTookIt(t *testing.T) {
	c := newCluster(t, 0)
	for _, keep := range []time.Duration{time.Hour, time.Millisecond, time.Millisecond} {
		n := c.add()
		n.config.JobKeep = keep // That of the job's home must hold.
		n.start()
	}
	c.redundant(3)
	home, other := c.nodes[0], c.nodes[1]
	first := home.submit(mixed...)
	before := home.await(first.ID, 3)
	last := home.submit("hold last")
	home.crash()

	c.open.Store(true)
	after := other.finishes(first.ID, mixed...)
	c.nodes[2].finishes(last.ID, "hold last")
	if after.Node != "n0" || after.Tasks[2].WaitedMS != before.Tasks[2].WaitedMS {
		t.Errorf("the job was %+v, and is %+v", before, after)
	}
	must.Eventually(t, "the list is whole", func() bool {
		list := other.List(t.Context())
		return len(list.Silent) == 0 && slices.ContainsFunc(list.Jobs, func(j adminapi.Job) bool { return j.ID == last.ID })
	})
	must.Eventually(t, "the job is removed", func() bool {
		_, err := other.Cancel(t.Context(), first.ID, true)
		return err == nil || strings.Contains(err.Error(), "404")
	})
	other.refuses("there is no job", other.get(first.ID))

	home.start()
	must.Eventually(t, "the jobs are home", func() bool {
		home.mu.Lock()
		defer home.mu.Unlock()
		return home.jobs[last.ID] != nil && home.jobs[first.ID] == nil
	})
}

func TestWithoutAMajorityNothingIsTakenOrDenied(t *testing.T) {
	c := newCluster(t, 3)
	c.redundant(3)
	n := c.nodes[0]
	id := n.submit("hold").ID
	c.nodes[1].crash()
	c.nodes[2].crash()
	n.refuses("was not taken: no majority", func() error {
		_, err := n.try("more")
		return err
	})
	n.refuses("no majority", n.get(id))
	if list := n.List(t.Context()); !list.Incomplete || !slices.Contains(list.Silent, n.NodeID) {
		t.Errorf("the list does not say what it lacks: %+v", list)
	}
	c.nodes[1].start()
	c.open.Store(true)
	n.finishes(id, "hold")
}

func TestADrainedNodePassesItsJobsOn(t *testing.T) {
	c := newCluster(t, 2)
	n, other := c.nodes[0], c.nodes[1]
	earlier := n.submit(mixed...)
	n.drained.Store(true)
	must.Eventually(t, "the job has moved", func() bool {
		other.mu.Lock()
		defer other.mu.Unlock()
		return other.jobs[earlier.ID] != nil
	})
	later := n.submit(mixed...)
	if later.Tasks[2].Name != "larg" || later.Tasks[1].InputSize != 0 {
		t.Errorf("got %+v", later)
	}
	n.refuses("at least one input (400", func() error {
		_, err := n.try()
		return err
	})
	n.crash()
	c.open.Store(true)
	other.finishes(earlier.ID, mixed...)
	other.finishes(later.ID, mixed...)
}

func TestLimitsHoldAcrossARestart(t *testing.T) {
	c := newCluster(t, 0)
	n := c.add()
	n.config.JobStore, n.config.MaxJobs = 1<<20, 2
	n.start()
	id := n.submit(mixed[2]).ID
	n.finishes(id, mixed[2])
	n.crash()
	n.start()
	for size, want := range map[int]string{800_000: "raise job_store", 2 << 20: "larger than job_store"} {
		n.refuses(want, func() error {
			_, err := n.try(strings.Repeat("x", size))
			return err
		})
	}
	n.finishes(n.submit("").ID, "")
	n.refuses("raise max_jobs", func() error {
		_, err := n.try("")
		return err
	})
	must.Get(n.Cancel(t.Context(), id, true))
	must.Eventually(t, "the files are gone", func() bool { return len(n.files()) == 0 })
	n.submit(strings.Repeat("hold", 200_000))
}

func TestDamageToOneJobSparesTheOthers(t *testing.T) {
	c := newCluster(t, 1)
	n := c.nodes[0]
	unindexed, sound := n.submit("hold").ID, n.submit("hold on").ID
	unreadable := n.submit(mixed[3]).ID
	n.mu.Lock()
	l := n.ledgerOf(n.NodeID)
	n.mu.Unlock()
	must.Succeed(t, l.write(unset(indexKey(unindexed)), set(recordKey("00000000-00000000"), "nonsense"), set(taskKey(sound, 7), progress{})))
	n.crash()
	must.Succeed(t, os.Truncate(n.files()[0], 1000))
	n.start()
	c.open.Store(true)
	n.finishes(sound, "hold on")
	for id, want := range map[string]string{unindexed: "list of inputs is damaged", unreadable: "cannot read its input"} {
		if text := string(must.Get(n.Get(t.Context(), id, true, time.Minute))); !strings.Contains(text, `"state":"failed"`) || !strings.Contains(text, want) {
			t.Errorf("got %s", text)
		}
	}
}
