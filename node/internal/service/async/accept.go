package async

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
	"github.com/dunlin-faas/dunlin/node/internal/routing/identity"
	"github.com/dunlin-faas/dunlin/node/internal/transport/proxy"
)

const (
	prefix = "/async-function/"
	// transferTimeout is the time that a client has to send a body, or take a result.
	transferTimeout = 5 * time.Minute
	// maxOwners bounds the pairs of tenant and function that have calls waiting.
	maxOwners  = 4096
	secretSize = 16
)

func hasSlug(err error, slug string) bool {
	fault, ok := errors.AsType[*httperr.Error](err)
	return ok && fault.Slug == slug
}

// ServeHTTP serves /async-function/.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ticket, isResult := strings.CutPrefix(r.URL.Path, adminapi.AsyncResultPrefix)
	var err error
	switch {
	case isResult && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		err = s.serveResult(w, r, ticket)
	case isResult:
		w.Header().Set("Allow", "GET, HEAD")
		err = httperr.New(httperr.MethodNotAllowed, "a result is fetched with GET")
	case r.Method == http.MethodPost:
		err = s.accept(w, r)
	default:
		w.Header().Set("Allow", http.MethodPost)
		err = httperr.New(httperr.MethodNotAllowed, "an async call is made with POST, and its result is at the Location in the reply")
	}
	if err != nil {
		httperr.WriteError(w, err)
	}
}

func (s *Service) accept(w http.ResponseWriter, r *http.Request) (err error) {
	call := &asyncv1.Call{Id: dispatch.CallID(r.Header)}
	w.Header().Set(callIDHeader, call.Id)
	var target string
	call.Function = strings.TrimPrefix(proxy.RawTarget(r), prefix)
	if end := strings.IndexAny(call.Function, "/?"); end >= 0 {
		call.Function, target = call.Function[:end], call.Function[end:]
	}
	caller, err := s.Dispatcher.Identify(r.Header)
	if call.Tenant = caller.Tenant; err != nil {
		return err
	}
	caller.Via(identity.OriginOf(r.Context()))
	known, err := s.Dispatcher.Permit(caller, call.Function)
	if err != nil {
		return err
	}
	if known {
		caller.Barred = 0 // What has been acknowledged runs, whatever the access becomes.
	}
	err = s.Dispatcher.Vet(call.Function, dispatch.Prefix+strings.TrimPrefix(r.URL.Path, prefix), r.Header)
	if err != nil && (!hasSlug(err, httperr.UnknownFunction) || !config.ValidFunctionName(call.Function) || !s.Learning()) {
		return err
	}
	if err = dispatch.CheckDepth(call.Function, caller.Depth); err != nil {
		return err
	}
	if callback := r.Header.Get(callbackHeader); callback != "" {
		call.KnownCaller = caller.Keyed()
		if call.CallbackHost, err = s.guard.vet(callback, call.KnownCaller); err != nil {
			return err
		}
	}
	body := &upload{from: r.Body, service: s}
	defer body.release()
	request := &asyncv1.Request{
		Target: []byte(target), Headers: headersToWire(r.Header, storable), Host: []byte(r.Host), RemoteAddress: r.RemoteAddr, Tls: r.TLS != nil,
		Depth: uint32(caller.Depth), Barred: uint32(caller.Barred),
	}
	if request.Body, err = body.readAll(w, r.ContentLength); err != nil {
		return err
	}
	ticket := s.handOver(r.Context(), call, request)
	if ticket == "" {
		if ticket, err = s.submit(call, request); err != nil {
			return err
		}
	}
	w.Header().Set("Location", adminapi.AsyncResultPrefix+ticket)
	w.WriteHeader(http.StatusAccepted)
	return nil
}

// upload reads a body within the memory that all uploads share.
type upload struct {
	from    io.Reader
	service *Service
	taken   int64
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.from.Read(p)
	if u.taken += int64(n); u.service.uploading.Add(int64(n)) > u.service.inMemory {
		u.service.metrics.refused.WithLabelValues("memory").Inc()
		return n, httperr.New(httperr.Rejected, "too many large async calls are arriving at once")
	}
	return n, err
}

func (u *upload) release() { u.service.uploading.Add(-u.taken) }

func (u *upload) readAll(w http.ResponseWriter, length int64) (body []byte, err error) {
	limit := u.service.Settings.AsyncMaxBody
	if length <= limit {
		rc := http.NewResponseController(w)
		_ = rc.SetReadDeadline(time.Now().Add(transferTimeout)) // A writer without deadlines has no client to wait for.
		if body, err = io.ReadAll(io.LimitReader(u, limit+1)); err == nil {
			_ = rc.SetReadDeadline(time.Time{})
		}
	}
	switch {
	case max(length, int64(len(body))) > limit:
		return nil, httperr.New(httperr.BodyTooLarge, "the body is over the async_max_body of %d bytes", limit)
	case err != nil && !hasSlug(err, httperr.Rejected):
		return nil, httperr.New(httperr.BadRequest, "cannot read the body: %v", err)
	}
	return body, err
}

// ticket names a call, and is what lets anyone fetch its result. If the client
// chose the ID, the ticket follows from the whole request. The same call sent
// again then finds its first copy, and a guessed ID finds nothing.
func (s *Service) ticket(call *asyncv1.Call, request *asyncv1.Request) string {
	secret := make([]byte, secretSize)
	if headersFromWire(request.Headers).Get(callIDHeader) != call.Id {
		rand.Read(secret)
		return s.NodeID + "." + hex.EncodeToString(secret)
	}
	sum := hmac.New(sha256.New, s.store.salt)
	fmt.Fprintf(sum, "%q %q %q\n", call.Tenant, call.Function, request.Target)
	for _, h := range request.Headers {
		if !volatile(h.Name) {
			fmt.Fprintf(sum, "%q %q\n", h.Name, h.Value)
		}
	}
	fmt.Fprintln(sum)
	sum.Write(request.Body)
	return s.NodeID + "." + hex.EncodeToString(sum.Sum(nil)[:secretSize])
}

// submit returns once the call, or an earlier copy of it, is on disk.
func (s *Service) submit(from *asyncv1.Call, request *asyncv1.Request) (ticket string, err error) {
	began, stored := time.Now(), boltstore.Marshal(request)
	now := began.UnixNano()
	call := &asyncv1.Call{
		Ticket: s.ticket(from, request), Id: from.Id, Tenant: from.Tenant, Function: from.Function, CallbackHost: from.CallbackHost, KnownCaller: from.KnownCaller,
		State: queued, AcceptedNs: now, QueuedNs: now, DueNs: now, RequestBytes: int64(len(stored)),
	}
	e, err := s.reserve(call)
	if e == nil {
		return call.Ticket, err
	}
	err = s.store.write(change{call: call, request: stored})

	s.mu.Lock()
	defer s.mu.Unlock()
	close(e.storing)
	if e.storing = nil; err != nil {
		s.settle(e, removal(call), began)
		s.metrics.refused.WithLabelValues("disk").Inc()
		s.rateLog().Error("cannot store an async call, so it is refused", zap.Error(err))
		return "", httperr.New(httperr.StoreFull, "the call was not accepted: the node's disk is full or failing")
	}
	e.queuedAt = began
	s.put(e, began)
	s.metrics.accepted.Inc()
	return call.Ticket, nil
}

// reserve finds room for a call and returns its entry, taken. That is nil if the
// call is stored already.
func (s *Service) reserve(call *asyncv1.Call) (*entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for earlier := s.entries[call.Ticket]; earlier != nil; earlier = s.entries[call.Ticket] {
		storing := earlier.storing
		if storing == nil {
			s.metrics.duplicates.Inc()
			return nil, nil
		}
		s.mu.Unlock()
		<-storing
		s.mu.Lock()
	}
	o := ownerOf(call)
	if call.RequestBytes > s.held.limit.bytes {
		return nil, httperr.New(httperr.BodyTooLarge, "the call is over the async_max_store of %d bytes", s.held.limit.bytes)
	}
	if !s.held.fits(o, call.RequestBytes) || s.held.owners[o].calls == 0 && len(s.held.owners) >= maxOwners {
		s.metrics.refused.WithLabelValues("store").Inc()
		return nil, httperr.New(httperr.StoreFull,
			"the call was not accepted: the store has no more room for function %s of tenant %s, which has %d calls unfinished or dead; see async_max_calls and async_max_store",
			o.name, o.tenant, s.held.owners[o].calls)
	}
	s.sequence++
	call.Sequence = s.sequence
	e := &entry{call: call, storing: make(chan struct{})}
	s.entries[call.Ticket] = e
	s.account(call, 1)
	return e, nil
}
