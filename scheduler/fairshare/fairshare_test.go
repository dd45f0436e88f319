package fairshare

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"testing"
	"time"
)

func defaults() Config {
	return Config{Period: 8 * time.Second, Periods: 3, Decay: 0.5, DefaultShare: 10, AgeUnit: time.Minute, MaxAccounts: 100}
}

func newLedger(t *testing.T, c Config) *Ledger {
	t.Helper()
	l, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func cores(l *Ledger) map[string]float64 {
	all := map[string]float64{}
	for _, s := range l.Standings() {
		all[s.Tenant] = s.Cores
	}
	return all
}

func TestReferenceVectors(t *testing.T) {
	var file struct {
		Cases []struct {
			Name   string
			Config struct {
				Periods      int
				Decay        float64
				DefaultShare float64 `json:"default_share"`
				AgeWeight    float64 `json:"age_weight"`
				CoresWeight  float64 `json:"cores_weight"`
				MemoryWeight float64 `json:"memory_weight"`
			}
			Projects []struct {
				ID    string
				Share float64
				Users []struct {
					ID            string
					Share         float64
					Cores, Memory []float64
				}
			}
			Requests []struct {
				Retries int
				AgeS    float64 `json:"age_s"`
			}
			Expected []struct {
				Project, User string
				NormShare     float64 `json:"norm_share"`
				FactorCores   float64 `json:"factor_cores"`
				FactorMemory  float64 `json:"factor_memory"`
				Priorities    []int64
			}
		}
	}
	data, err := os.ReadFile("testdata/fairshare.json")
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil || len(file.Cases) == 0 {
		t.Fatal("no vectors:", err)
	}
	const week = 7 * 24 * time.Hour
	for _, c := range file.Cases {
		t.Run(c.Name, func(t *testing.T) {
			l := newLedger(t, Config{
				Order: Synergy, Period: week, Periods: c.Config.Periods, Decay: c.Config.Decay, DefaultShare: c.Config.DefaultShare,
				AgeUnit: time.Minute, AgeWeight: c.Config.AgeWeight, CoresWeight: c.Config.CoresWeight, MemoryWeight: c.Config.MemoryWeight,
			})
			shares := map[string]float64{}
			for _, p := range c.Projects {
				shares[p.ID] = p.Share
				for _, u := range p.Users {
					shares[p.ID+"/"+u.ID] = u.Share
				}
			}
			l.Declare(shares)
			for _, p := range c.Projects {
				for _, u := range p.Users {
					for k, used := range u.Cores {
						l.Restore(time.Duration(k)*week, Entry{p.ID + "/" + u.ID, Usage{Cores: used}})
					}
					for k, used := range u.Memory {
						l.Restore(time.Duration(k)*week, Entry{p.ID + "/" + u.ID, Usage{Memory: used}})
					}
				}
			}
			l.Recompute(0, nil)
			got := map[string]Standing{}
			for _, s := range l.Standings() {
				got[s.Tenant] = s
			}
			for _, want := range c.Expected {
				name := want.Project + "/" + want.User
				if s := got[name]; max(math.Abs(s.Entitled-want.NormShare), math.Abs(s.CoresFactor-want.FactorCores), math.Abs(s.MemoryFactor-want.FactorMemory)) > 1e-9 {
					t.Errorf("got %+v, want %+v", s, want)
				}
				for i, r := range c.Requests {
					priority := l.Priority(Claim{l.Account(name), time.Duration(r.AgeS * float64(time.Second)), r.Retries})
					if off := priority - want.Priorities[i]; off < -1 || off > 1 {
						t.Errorf("%s, request %d: priority %d, want %d", name, i, priority, want.Priorities[i])
					}
				}
			}
		})
	}
}

func TestUsageDecaysAndItsAccountCloses(t *testing.T) {
	l := newLedger(t, defaults())
	a := l.Account("p/a")
	l.Charge(a, Usage{Cores: 8})
	for second, want := range []float64{7: 8, 8: 4, 15: 4, 16: 2, 23: 2} {
		if l.Recompute(time.Duration(second)*time.Second, nil); want > 0 && cores(l)["p/a"] != want {
			t.Errorf("after %d s the usage is %v, want %v", second, cores(l), want)
		}
	}
	if l.Recompute(24*time.Second, nil); len(l.Standings()) > 0 || len(l.projects) > 0 {
		t.Errorf("still open: %v", l.Standings())
	}
	// A call that was queued all that time still pays.
	l.Charge(a, Usage{Cores: 1})
	if l.Recompute(24*time.Second, nil); cores(l)["p/a"] != 1 {
		t.Errorf("got %v", cores(l))
	}
	if l.Charge(a, Usage{Cost: 1}); l.Compare(Claim{Account: a}, Claim{Account: l.Account("q/b")}) <= 0 {
		t.Error("its other calls still rank as if it had used nothing")
	}
}

func TestHistoryCarriesOverToOtherPeriods(t *testing.T) {
	old := newLedger(t, defaults())
	old.Charge(old.Account("p/a"), Usage{Cores: 8})
	old.Recompute(10*time.Second, nil)
	c := defaults()
	c.Period = 4 * time.Second
	l := newLedger(t, c)
	for _, step := range old.History() {
		for _, e := range step.Entries {
			l.Restore(step.Age, e)
		}
	}
	if l.Recompute(0, []Report{{5 * time.Second, []Entry{{"p/a", Usage{Cores: 2}}}}}); cores(l)["p/a"] != 8.0/4+2.0/2 {
		t.Errorf("got %v", cores(l))
	}
}

func TestUndeclaredAccountsAreBounded(t *testing.T) {
	l := newLedger(t, defaults())
	l.Declare(map[string]float64{"known": 5, "other/user": 0})
	for i := range 10_000 {
		l.Account(fmt.Sprintf("p%d/u", i))
	}
	for name, want := range map[string]string{"p1/u": "p1/u", "p999/u": Overflow, "known/new": "known/overflow", "other/user": "other/user"} {
		if got := l.Account(name).Name(); got != want {
			t.Errorf("%s is charged to %s, want %s", name, got, want)
		}
	}
	if len(l.accounts) > 103 {
		t.Errorf("%d accounts", len(l.accounts))
	}
}

// Each node serves whoever ranks first, and hears from the others late.
func TestNodesDivideCapacityWithoutSwinging(t *testing.T) {
	const call, tick = 10 * time.Millisecond, 250 * time.Millisecond
	idle := map[string]float64{"a": 30, "b": 10}
	for i := range 100 {
		idle[fmt.Sprintf("idle%d/u", i)] = 100
	}
	for _, c := range []struct {
		a, b         string
		shares       map[string]float64
		nodes, ticks int
	}{
		{"a/u", "b/u", map[string]float64{"a": 30, "b": 10}, 3, 1},
		{"p/a", "p/b", map[string]float64{"p/a": 3, "p/b": 1}, 3, 1},
		{"a/u", "b/u", idle, 3, 1},
		{"a/u", "b/u", map[string]float64{"a": 30, "b": 10}, 30, 4},
	} {
		ledgers := make([]*Ledger, c.nodes)
		for i := range ledgers {
			ledgers[i] = newLedger(t, defaults())
			ledgers[i].Declare(c.shares)
		}
		var written [][][]Entry
		served := 0
		for now := time.Duration(0); now < 30*time.Second; now += tick {
			var reports [][]Entry
			for i, l := range ledgers {
				for range tick / call {
					// At the first node only b is waiting, for the first two seconds.
					a, first := l.Account(c.a), l.Account(c.b)
					if (i > 0 || now > 2*time.Second) && l.Compare(Claim{Account: a}, Claim{Account: first}) < 0 {
						first, served = a, served+1
					}
					l.Charge(first, Usage{Cost: call.Seconds()})
				}
				reports = append(reports, l.Own())
			}
			written = append(written, reports)
			for i, l := range ledgers {
				var others []Report
				for j, entries := range written[max(0, len(written)-1-c.ticks)] {
					if j != i {
						others = append(others, Report{time.Duration(c.ticks) * tick, entries})
					}
				}
				l.Recompute(now+tick, others)
			}
			if (now+tick)%time.Second == 0 {
				if share := float64(served) / float64(c.nodes*int(time.Second/call)); now > 8*time.Second && math.Abs(share-0.75) > 0.05 {
					t.Errorf("%s on %d nodes got %.2f of second %d", c.a, c.nodes, share, now/time.Second)
				}
				served = 0
			}
		}
	}
}

func TestBadConfigIsRefused(t *testing.T) {
	for i, spoil := range []func(*Config){
		func(c *Config) { c.Period = 0 }, func(c *Config) { c.Periods = 0 }, func(c *Config) { c.Decay = 1.1 },
		func(c *Config) { c.Decay = math.NaN() }, func(c *Config) { c.DefaultShare = -1 },
	} {
		c := defaults()
		spoil(&c)
		if _, err := New(c); err == nil {
			t.Errorf("config %d was accepted", i)
		}
	}
}
