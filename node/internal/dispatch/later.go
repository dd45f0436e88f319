package dispatch

import (
	"errors"
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/httperr"
)

// CallID returns the ID of a call with these headers: the client's, if that is
// usable, or else a new one.
func CallID(h http.Header) string { return callID(h) }

// Vet returns the error that a call to be made later would get for its function,
// decoded path or headers. A pause is none, since it may be over by then.
func (d *Dispatcher) Vet(function, path string, h http.Header) error {
	var c call
	err := d.find(&c, function, path)
	if fault, ok := errors.AsType[*httperr.Error](err); err != nil && (!ok || fault.Slug != httperr.Paused) {
		return err
	}
	return d.classify(&c, h)
}

// Listing reports whether the functions of some peer are still to be fetched.
func (d *Dispatcher) Listing() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.peers {
		if p.stale || p.listing {
			return true
		}
	}
	return false
}
