package dispatch

import (
	"flag"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/node/internal/routing/identity"
	"github.com/dunlin-faas/dunlin/node/internal/transport/peerlink"
	"github.com/dunlin-faas/dunlin/scheduler"
	"github.com/dunlin-faas/dunlin/scheduler/fairshare"
)

var distinctNames = flag.Int("names", 50_000, "distinct names of each kind to make calls with")

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func sharingRig(t *testing.T) *gpuRig {
	r := newGPURig(t)
	pool, _ := r.instance("done", nil)
	r.host(r.endpoint(pool, nil))
	ledger, err := fairshare.New(fairshare.Config{Period: time.Second, Periods: 3, AgeUnit: time.Minute, DefaultShare: 1, MaxAccounts: 100})
	if err != nil {
		t.Fatal(err)
	}
	r.Shares.Share(ledger, nil, func(int) fairshare.Usage { return fairshare.Usage{Slots: 1, Cost: 1} })
	return r
}

// These calls get as far as the tables that their names could grow.
func TestDistinctNamesLeaveNothingBehind(t *testing.T) {
	r := sharingRig(t)
	before := liveHeap()
	request := httptest.NewRequest(http.MethodGet, "/", nil)
	refused := func(function string, status int) {
		reply := httptest.NewRecorder()
		request.RequestURI, request.URL.Path = Prefix+function, Prefix+function
		if r.ServeHTTP(reply, request); reply.Code != status {
			t.Fatalf("got %d %s", reply.Code, reply.Body)
		}
	}
	for i := range *distinctNames {
		name := "name-" + strconv.Itoa(i)
		request.Header = http.Header{identity.TenantHeader: {name + "/" + name}, typeHeader: {name}}
		refused(name, http.StatusNotFound)
		refused("f", http.StatusBadRequest)
	}
	if grown := liveHeap() - before; grown > 256<<10 {
		t.Errorf("%d names of tenants, types and functions left %d bytes", *distinctNames, grown)
	}
	r.expect(r.call(), "done")
}

func TestAMillionTenantsShareTheLastAccount(t *testing.T) {
	r := sharingRig(t)
	before := liveHeap()
	r.Shares.WithLedger(func(l *fairshare.Ledger, _ time.Duration) {
		var last *fairshare.Account
		for i := range 1_000_000 {
			last = l.Account(strconv.Itoa(i) + "/user")
			l.Charge(last, fairshare.Usage{Slots: 1, Cost: 1})
		}
		if last.Name() != fairshare.Overflow {
			t.Errorf("the last is charged to %s", last.Name())
		}
	})
	if grown := liveHeap() - before; grown > 256<<10 {
		t.Errorf("they left %d bytes", grown)
	}
}

func TestUnsoundOffersNeverRunOrHarm(t *testing.T) {
	r := sharingRig(t)
	offer := func(change func(*peerlink.Offer)) string {
		o := peerlink.Offer{Offer: scheduler.Offer{Weight: 1, Patience: time.Minute}, Timeout: time.Minute, TimeoutLeft: time.Minute}
		o.News.Slots = 1
		change(&o)
		request, reply := httptest.NewRequest(http.MethodGet, Prefix+"f", nil), httptest.NewRecorder()
		request.Header.Set(peerlink.OfferHeader, o.Encode())
		r.ServeForwarded(reply, request, "peer")
		return fmt.Sprint(reply.Code, reply.Body)
	}
	for name, change := range map[string]func(*peerlink.Offer){
		"weight":  func(o *peerlink.Offer) { o.Weight = math.NaN() },
		"price":   func(o *peerlink.Offer) { o.News.Price = math.Inf(1) },
		"timeout": func(o *peerlink.Offer) { o.TimeoutLeft = -1 },
		"type":    func(o *peerlink.Offer) { o.Type = -1 },
		"tenant":  func(o *peerlink.Offer) { o.Tenant = "a\nb" },
	} {
		if got := offer(change); got != "503 " {
			t.Errorf("an unsound %s got %s", name, got)
		}
	}
	// A peer may know types that this node does not.
	if got := offer(func(o *peerlink.Offer) { o.Type = 1 << 20 }); got != "200 done" {
		t.Errorf("an unknown type got %s", got)
	}
}
