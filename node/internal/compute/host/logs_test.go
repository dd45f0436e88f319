package host

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
	"github.com/dunlin-faas/dunlin/node/internal/compute/process"
)

// prints has an instance write the text, and then fail if there is a cause.
func (r *rig) prints(app, function, text, cause string) {
	i := &replica{Runnable: Runnable{App: app}, id: "one"}
	i.Name = function
	r.mu.Lock()
	log := r.newLog(i)
	r.mu.Unlock()
	if process.NewOutput(log, zap.NewNop()).Capture(strings.NewReader(text), "stderr"); cause != "" {
		log.Note(cause)
	}
}

// logs also checks the count that comes with a tail.
func (r *rig) logs(request *hostv1.LogsRequest) (texts []string) {
	stream, told := must.Get(hostv1.NewHostServiceClient(r.dial()).Logs(r.t.Context(), request)), 0
	for more := true; more; {
		message := must.Get(stream.Recv())
		if more = message.GetMore(); texts == nil {
			told = len(message.GetLines()) + int(message.GetRemaining())
		}
		for _, line := range message.GetLines() {
			texts = append(texts, line.GetText())
		}
	}
	if request.GetTail() >= 0 && told != len(texts) {
		r.t.Errorf("it told of %d lines, and sent %d", told, len(texts))
	}
	return texts
}

func TestLogsAreSelected(t *testing.T) {
	r := newRig(t, nil)
	r.prints("bank", "web", "theirs", "")
	r.prints("shop", "web", "a\nb", "it crashed")
	r.prints("shop", "Web", "c", "")
	time.Sleep(time.Millisecond)
	between := time.Now().UnixNano()
	time.Sleep(time.Millisecond)
	r.prints("shop", "web", "d", "")
	for want, request := range map[string]*hostv1.LogsRequest{
		"a,b,it crashed,c,d":      {App: "shop", Tail: -1},
		"a,b,it crashed,d":        {App: "shop", Functions: []string{"web"}, Tail: 100},
		"theirs,a,b,it crashed,d": {Functions: []string{"web"}, Tail: -1},
		"a,b,it crashed":          {App: "shop", Crashes: true, Tail: -1},
		"d":                       {App: "shop", SinceUnixNs: between, Tail: -1},
		"a,b,it crashed,c":        {App: "shop", UntilUnixNs: between, Tail: -1},
		"":                        {Tail: -1},
	} {
		if got := strings.Join(r.logs(request), ","); got != want {
			t.Errorf("%v gives %q, not %q", request, got, want)
		}
	}
}

func TestACrashOutlastsAFloodAndARestart(t *testing.T) {
	r := newRig(t, nil)
	r.prints("shop", "web", "panic: no stock", "exit status 2")
	const lines = 20_000
	var flood strings.Builder
	for i := range lines {
		fmt.Fprintln(&flood, i)
	}
	r.prints("shop", "web", flood.String(), "")
	r.Close()

	next := another(t, nil)
	next.output = openHistory(r.Config.DataDir+"/logs", r.Config.MaxLogs, zap.NewNop())
	if last := next.logs(&hostv1.LogsRequest{App: "shop", Tail: 2000}); len(last) < 2000 || len(last) > 2100 || last[len(last)-1] != fmt.Sprint(lines-1) {
		t.Errorf("the tail has %d lines", len(last))
	}
	if got := next.logs(&hostv1.LogsRequest{App: "shop", Crashes: true, Tail: -1}); !slices.Equal(got, []string{"panic: no stock", "exit status 2"}) {
		t.Errorf("the crashes are %q", got)
	}
}

func TestEventsAreSelectedBeforeTheyAreCounted(t *testing.T) {
	dir := t.TempDir()
	journal := OpenJournal(dir, zap.NewNop())
	journal.By("ci").Because("a push").Record("shop-eu", "", "deploy", "revision 1")
	journal.Record("", "", "node", "started")
	for range 2000 {
		journal.Record("bank", "teller", "failed", "again")
	}
	journal.Close()
	h := &Host{Options: Options{Journal: OpenJournal(dir, zap.NewNop())}}
	events := must.Get(h.Events(t.Context(), &hostv1.EventsRequest{Apps: []string{"shop*"}, Limit: 1})).GetEvents()
	if len(events) != 1 || events[0].GetAuthor() != "ci" || events[0].GetCause() != "a push" {
		t.Errorf("got %v", events)
	}
	if n := len(must.Get(h.Events(t.Context(), &hostv1.EventsRequest{Apps: []string{"*"}})).GetEvents()); n != 2001 || h.Journal.Last("node") != "started" {
		t.Errorf("apps have %d events, and the node's last is %q", n, h.Journal.Last("node"))
	}
}
