package liveness

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

const ms, second = time.Millisecond, time.Second

// server is a made-up instance. It answers in 10 ms until the trouble begins.
type server struct {
	// serial has it work on one call or probe at a time, in order.
	serial bool
	// From the trouble on: the first call takes long and the others work, unless 0; it
	// gets that share of a core; and it may be stopped, or fail its probes until healed.
	long, work       time.Duration
	share            float64
	stopped, unready bool
	healed           time.Duration

	Monitor
	Signs
	// every spaces the calls, and patience is when their clients leave, unless 0.
	every, patience time.Duration
	// fresh gives it no call before the trouble.
	fresh bool
}

type job struct {
	sent, left  time.Duration
	probe, lost bool
}

const trouble, never = 10 * second, time.Hour

// run returns how long after the trouble the instance first got no calls, and was restarted.
func (s *server) run(length time.Duration) (out, restart time.Duration, why error) {
	var replies Replies
	var jobs []*job
	var verdict Verdict
	out = never
	for now := time.Duration(0); now < trouble+length; now += 10 * ms {
		bad := now >= trouble
		if s.every > 0 && now%s.every == 0 && verdict.Out == nil && (bad || !s.fresh) {
			j := &job{sent: now, left: 10 * ms}
			if bad {
				j.left, s.long = max(j.left, s.long, s.work), 0
			}
			jobs, s.Open = append(jobs, j), s.Open+1
			replies.Sent(now)
		}
		for i, j := range jobs {
			if took := now - j.sent; !j.probe && !j.lost && (took >= s.Timeout || took == s.patience && took > 0) {
				j.lost, s.Open = true, s.Open-1
				replies.Lost(took, took >= s.Timeout)
			}
			if (!bad || !s.stopped) && (i == 0 || !s.serial) {
				j.left -= 10 * ms
			}
		}
		if bad && len(jobs) > 0 {
			s.CPU += time.Duration(s.share * float64(10*ms))
		}
		jobs = slices.DeleteFunc(jobs, func(j *job) bool {
			switch {
			case j.left > 0:
			case j.probe && bad && s.unready && (s.healed == 0 || now < trouble+s.healed):
				s.Probed(fmt.Errorf("it %w 503", ErrAnswered))
			case j.probe:
				s.Probed(nil)
			case !j.lost:
				s.Open--
				replies.Answered(now, now-j.sent)
			}
			return j.left <= 0
		})
		if now%Interval != 0 {
			continue
		}
		signs := replies.Signs(now)
		signs.Open, signs.Tunnels, signs.Timeout, signs.Spare = s.Open, s.Tunnels, s.Timeout, s.Spare
		if s.Curious(now, signs) {
			signs.CPU, signs.Suspended = s.CPU, bad && s.stopped
		}
		if verdict = s.Check(now, signs); verdict.Probe {
			jobs = append(jobs, &job{left: 10 * ms, probe: true})
		}
		if verdict.Out != nil {
			out = min(out, now-trouble)
		}
		if verdict.Restart {
			return out, now - trouble, verdict.Out
		}
	}
	return out, never, verdict.Out
}

func TestHungIsToldFromBusy(t *testing.T) {
	const load = 100 * ms
	path, brief, usual := Monitor{Path: "/ok"}, Signs{Timeout: 2 * second}, Signs{Timeout: 30 * second}
	for name, c := range map[string]struct {
		server
		// These are the latest, or never. A restart comes no sooner than half of it.
		out, restart time.Duration
		says         string
	}{
		"healthy":                   {server{every: load, Signs: usual, Monitor: path}, never, never, ""},
		"idle":                      {server{Signs: usual}, never, never, ""},
		"stopped":                   {server{stopped: true, every: load, Signs: usual}, second, 3 * second, "SIGSTOP"},
		"stopped while idle":        {server{stopped: true, Signs: usual}, 6 * second, 4 * second, "SIGSTOP"},
		"unready":                   {server{unready: true, every: load, Signs: usual, Monitor: path}, 3 * second, 15 * second, "503"},
		"unready for a while":       {server{unready: true, healed: 6 * second, every: load, Signs: usual, Monitor: path}, 3 * second, never, ""},
		"its only worker hangs":     {server{serial: true, long: never, every: load, Signs: brief}, 1500 * ms, 10 * second, "a new connection"},
		"and the timeout is long":   {server{serial: true, long: never, every: load, Signs: usual, Monitor: path}, 1500 * ms, 40 * second, "GET /ok"},
		"its only worker spins":     {server{serial: true, long: never, share: 1, every: load, Signs: brief}, 1500 * ms, 10 * second, "neither"},
		"one long call":             {server{serial: true, long: 29 * second, every: load, Signs: usual, Monitor: path}, 1500 * ms, never, ""},
		"one that its client left":  {server{serial: true, long: 29 * second, every: load, patience: second, Signs: usual}, 1500 * ms, never, ""},
		"an upgraded connection":    {server{serial: true, long: never, every: load, Signs: Signs{Timeout: second, Tunnels: 1}}, 1500 * ms, never, "neither"},
		"one handler of many hangs": {server{long: never, every: load, Signs: brief, Monitor: path}, never, never, ""},
		"every handler hangs":       {server{work: never, every: load, Signs: brief, Monitor: path}, never, 13 * second, "got no reply"},
		"from its first call on":    {server{work: never, fresh: true, every: load, Signs: brief}, never, 15 * second, "got no reply"},
		"beside another instance":   {server{work: never, every: load, Signs: Signs{Timeout: 2 * second, Spare: true}}, second, 15 * second, "got no reply"},
		"and clients give up first": {server{work: never, every: load, patience: 3 * second, Signs: usual}, never, 33 * second, "got no reply"},
		"but it holds state":        {server{work: never, every: load, Signs: brief, Monitor: Monitor{Stateful: true}}, never, never, ""},
		"unready, with state":       {server{unready: true, every: load, Signs: usual, Monitor: Monitor{Path: "/ok", Stateful: true}}, never, never, ""},
		"stopped, with state":       {server{stopped: true, every: load, Signs: usual, Monitor: Monitor{Stateful: true}}, second, 2 * time.Minute, "SIGSTOP"},
		"starved threads":           {server{work: never, share: 0.05, every: load, Signs: brief, Monitor: path}, never, never, ""},
		"a starved worker":          {server{serial: true, work: 3 * second, share: 0.05, every: load, Signs: brief, Monitor: path}, 1500 * ms, never, "*"},
	} {
		out, restart, why := c.run(5 * time.Minute)
		if out < 0 || out > c.out && restart != out || c.out == never && out < restart || restart > c.restart || restart < c.restart/2 {
			t.Errorf("%s: it is out after %v and restarted after %v (%v), want %v and %v", name, out, restart, why, c.out, c.restart)
		}
		if c.says != "*" && ((why == nil) != (c.says == "") || why != nil && !strings.Contains(why.Error(), c.says)) {
			t.Errorf("%s: the cause is %v, want one with %q", name, why, c.says)
		}
	}
}

func TestTimeThatTheNodeStoodStillDoesNotCount(t *testing.T) {
	m := Monitor{Path: "/ok"}
	for _, now := range []time.Duration{2 * second, 3 * second, time.Hour, time.Hour + Interval} {
		if v := m.Check(now, Signs{}); v.Out != nil {
			t.Errorf("at %v: %v", now, v.Out)
		}
	}
}

func TestAWorkerThatHasNeverAnsweredMayFinishWhatWasGivenUp(t *testing.T) {
	const calls, timeout = 40, 2 * second
	var m Monitor
	var replies Replies
	for range calls {
		replies.Sent(ms)
		replies.Lost(timeout, true)
	}
	for now := timeout; now < 2*calls*timeout; now += Interval {
		signs := replies.Signs(now)
		signs.Timeout, signs.CPU = timeout, now
		if v := m.Check(now, signs); v.Restart {
			if now < calls*timeout {
				t.Errorf("it is restarted after %v: %v", now, v.Out)
			}
			return
		}
	}
	t.Error("it is never restarted")
}
