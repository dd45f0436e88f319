package gpuqueue

import (
	"encoding/json"
	"os"
	"testing"
	"time"
)

const ms = time.Millisecond

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func TestPicksMatchTheVectors(t *testing.T) {
	var cases []struct {
		Functions []struct {
			Name     string
			Alpha    float64
			SLA      float64   `json:"sla_s"`
			Profiled float64   `json:"profiled_rt_s"`
			Waited   []float64 `json:"waited_s"`
			Recent   []float64 `json:"recent_rt_s"`
		}
		Longest string `json:"longest_queue"`
		Need    string
	}
	text, err := os.ReadFile("testdata/picks.json")
	if err != nil || json.Unmarshal(text, &cases) != nil || len(cases) == 0 {
		t.Fatalf("cannot read the vectors: %v", err)
	}
	for i, c := range cases {
		for policy, want := range map[Policy]string{Longest: c.Longest, Need: c.Need} {
			d := NewDevice(policy, 0, 1)
			for _, f := range c.Functions {
				// The vectors give each function an alpha, which only scales its SLA.
				q := NewQueue(f.Name, 1)
				q.SLA, q.onGPU[0].mean = seconds(f.SLA*(1-f.Alpha)), seconds(f.Profiled)
				for _, waited := range f.Waited {
					q.Enqueue(&Call{Arrived: time.Minute - seconds(waited), Owner: f.Name})
				}
				for _, took := range f.Recent {
					q.respond(seconds(took))
				}
				d.Join(q)
			}
			if got := d.Next(time.Minute).Owner; got != want {
				t.Errorf("case %d, %s: got %s, want %s", i, policy, got, want)
			}
		}
	}
}

// Function a has three calls and a loose SLA; c has one, and a tight SLA.
func TestOrderOfService(t *testing.T) {
	for _, c := range []struct {
		policy Policy
		alpha  float64
		want   string
	}{{RoundRobin, 1, "acaa"}, {Longest, 1, "aaac"}, {Need, 1, "aaac"}, {Need, 0.5, "caaa"}} {
		d, queues := NewDevice(c.policy, c.alpha, 1), map[string]*Queue{}
		for _, name := range []string{"a", "b", "c"} {
			queues[name] = NewQueue(name, 1)
			d.Join(queues[name])
		}
		queues["a"].SLA, queues["c"].SLA = time.Second, 50*ms
		for i, name := range []string{"a", "a", "a", "c"} {
			queues[name].Enqueue(&Call{Arrived: time.Duration(i) * ms, Owner: name})
		}
		var got string
		for next := d.Next(100 * ms); next != nil; next = d.Next(100 * ms) {
			if d.Next(100*ms) != nil {
				t.Fatal("two calls run in one place")
			}
			got += next.Owner.(string)
			d.End(100*ms, queues[next.Owner.(string)], Ended{Started: 100 * ms})
		}
		if got != c.want {
			t.Errorf("%s with alpha %v: got %s, want %s", c.policy, c.alpha, got, c.want)
		}
	}
}

// learned returns a device on which calls took gpu, where the CPU took cpu, at 1 s.
func learned(gpu, cpu time.Duration) (*Device, *Queue) {
	d, q := NewDevice(Need, 1, 1), NewQueue("f", 1)
	d.Join(q)
	d.Start(time.Second-gpu, q, 0)
	d.End(time.Second, q, Ended{Started: time.Second - gpu, Completed: true})
	q.EndOnCPU(time.Second, Ended{Started: time.Second - cpu, Completed: cpu > 0})
	return d, q
}

func TestTheCPUTakesTheRest(t *testing.T) {
	for name, c := range map[string]struct {
		cpu, left, later time.Duration
		ahead            int
		gpuOnly          bool
		want             Verdict
		patience         time.Duration
	}{
		"an idle device":             {cpu: 5 * ms, want: Run},
		"no CPU instance":            {ahead: 50, gpuOnly: true, want: Wait, patience: Forever},
		"an unknown CPU time":        {ahead: 1, want: UseCPU},
		"a short queue":              {cpu: 100 * ms, ahead: 3, want: Wait, patience: 90 * ms},
		"a long queue":               {cpu: 100 * ms, ahead: 10, want: UseCPU},
		"the CPU meets the deadline": {cpu: 100 * ms, left: 150 * ms, ahead: 1, want: UseCPU},
		"the CPU misses it":          {cpu: 100 * ms, left: 50 * ms, ahead: 1, want: Wait, patience: 90 * ms},
		"an old CPU time":            {cpu: 100 * ms, later: time.Minute, ahead: 1, want: UseCPU},
	} {
		d, q := learned(10*ms, c.cpu)
		now := time.Second + c.later
		for range c.ahead {
			q.Enqueue(new(Call))
			d.Next(now)
		}
		if got, patience := d.Choose(now, q, 0, c.left, !c.gpuOnly); got != c.want || patience != c.patience {
			t.Errorf("%s: got verdict %d with patience %s", name, got, patience)
		}
	}
}

func TestOnlyOtherProgramsSlowTheDevice(t *testing.T) {
	for _, own := range []bool{false, true} {
		d, q := learned(10*ms, 15*ms)
		now := time.Second
		d.Observe(now, 0)
		for range 8 {
			if own {
				d.Start(now, q, 0)
				d.End(now+time.Second, q, Ended{Started: now})
			}
			now += time.Second
			d.Observe(now, 1)
		}
		verdict, _ := d.Choose(now, q, 0, 0, true)
		forecast := d.Forecast(now, q, 0, false).Round(ms)
		if own && (verdict != Run || forecast != 10*ms) || !own && (verdict != UseCPU || forecast != 20*ms) {
			t.Errorf("busy with its own calls: %t; got verdict %d and a forecast of %s", own, verdict, forecast)
		}
	}
}

func TestHistoryIsBounded(t *testing.T) {
	q := NewQueue("f", 1)
	for i := range 3 * history {
		q.respond(time.Duration(i))
	}
	if len(q.responses) != history || q.responses[0] != 2*history {
		t.Errorf("got %v", q.responses)
	}
}
