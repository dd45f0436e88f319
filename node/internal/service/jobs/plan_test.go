package jobs

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/control/elastic"
	"github.com/dunlin-faas/dunlin/internal/proto/jobv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// planner is a coordinator that sees one node, with memory for one task of 100 MiB
// and half of another. Tenants go in the order of the alphabet.
type planner struct {
	*Service
	room   *jobv1.RoomResponse
	ledger *ledger
}

func newPlanner(t *testing.T) planner {
	room := &jobv1.RoomResponse{MemoryBytes: 150 * mib, MaxMemoryBytes: 150 * mib, Millicores: 4000, Offers: []*jobv1.Offer{{Function: "f"}}}
	return planner{&Service{
		alive: t.Context(), compareTenants: strings.Compare, jobs: map[string]*job{},
		watches: map[string]*watch{"n": {id: "n", room: room, heard: time.Now()}},
	}, room, &ledger{alive: t.Context(), history: history{}}}
}

func (p planner) add(id, tenant string, tasks int, e manifest.Elastic) *job {
	j := &job{tasks: make([]progress, tasks), Inputs: make([]input, tasks), ledger: p.ledger, record: record{
		ID: id, Submitted: time.Now().Add(time.Duration(len(p.jobs)-100) * time.Second),
		terms: terms{Function: "f", Tenant: tenant, Memory: 100 * mib, Millicores: 1000, Elastic: e},
	}}
	p.adopt(j)
	return j
}

func (p planner) expect(t *testing.T, scheduler string, budget time.Duration, want string) {
	t.Helper()
	grants, _, _, err := p.view().plan(scheduler, budget)
	must.Succeed(t, err)
	var got []string
	for _, g := range grants {
		got = append(got, fmt.Sprintf("%s:%d", g.job.ID, g.memory/mib))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("%s granted %v, want %q", scheduler, got, want)
	}
}

func TestEverySchedulerAndPenaltyPlans(t *testing.T) {
	for _, scheduler := range elastic.Schedulers() {
		p := newPlanner(t)
		p.add("j", "a", 2, manifest.Elastic{Floor: 50 * mib, Penalty: manifest.Harmless})
		want := "j:100 j:50"
		if scheduler == "regular" || scheduler == "srtf" {
			want = "j:100"
		}
		p.expect(t, scheduler, time.Hour, want)
	}
	for _, penalty := range []string{"step", "squareroot", "power1", "power2", "sawtooth", "sparkwc"} {
		p := newPlanner(t)
		p.add("j", "a", 2, manifest.Elastic{Floor: 50 * mib, Penalty: penalty, Slowdown: 2})
		p.expect(t, "smartg", time.Hour, "j:100 j:50")
	}
}

func TestPeekLearnsWhetherSpillingPays(t *testing.T) {
	for slowdown, want := range map[time.Duration]string{1: "j:100 j:20", 4: "j:100"} {
		p := newPlanner(t)
		j := p.add("j", "a", 2, manifest.Elastic{Floor: 20 * mib})
		j.Inputs[0].Size, j.Inputs[1].Size = 10, 10
		// The run that spilled had a larger input, which is not the fault of its memory.
		p.ledger.history.add(j.terms, pastRun{InputSize: 10, Asked: 100, Granted: 100, Ran: time.Second})
		p.ledger.history.add(j.terms, pastRun{InputSize: 50, Asked: 100, Granted: 20, Ran: 5 * slowdown * time.Second})
		p.expect(t, "peek", time.Hour, want)
	}
}

func TestTasksKeepTheirFullSizeWhenInDoubt(t *testing.T) {
	p := newPlanner(t)
	j := p.add("j", "a", 2, manifest.Elastic{Floor: 20 * mib, Penalty: manifest.Harmless})
	p.expect(t, "peek", 0, "j:100")
	j.raisedFloor = 40 * mib
	p.expect(t, "peek", time.Hour, "j:100 j:40")
	j.ready, j.fullSize = nil, j.ready
	p.expect(t, "peek", time.Hour, "j:100")
}

func TestFairShareOrdersJobsAcrossNodes(t *testing.T) {
	p := newPlanner(t)
	p.add("older", "c", 1, manifest.Elastic{})
	p.add("fairer", "b", 1, manifest.Elastic{})
	p.expect(t, "peek", time.Hour, "fairer:100")

	p.room.Waiting = []*jobv1.WaitingJob{{
		Job: "elsewhere", Tenant: "a", Tasks: 1, MemoryBytes: 100 * mib, Millicores: 1000, SubmittedUnixNs: time.Now().UnixNano(), Nodes: []string{"n"},
	}}
	p.stirred = time.Now().Add(time.Hour)
	p.expect(t, "peek", time.Hour, "")
	// Its node has not taken the room.
	p.stirred = time.Now().Add(-yieldTime)
	p.expect(t, "peek", time.Hour, "fairer:100")
}

func TestSmallTasksPassALargeOneOnlyForAWhile(t *testing.T) {
	p := newPlanner(t)
	p.room.Tasks = []*jobv1.RunningTask{{Job: "elsewhere", MemoryBytes: 100 * mib, Millicores: 1000, ExpectedNs: int64(time.Hour)}}
	large := p.add("large", "a", 1, manifest.Elastic{})
	p.add("small", "a", 1, manifest.Elastic{}).Memory = 10 * mib
	p.expect(t, "peek", time.Hour, "small:10")
	large.served = time.Now().Add(-2 * starveTime)
	p.expect(t, "peek", time.Hour, "")
}
