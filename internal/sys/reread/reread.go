// Package reread keeps what was made from files, such as a certificate, in step with
// them. It looks when the value is used, so there is nothing to start or stop.
package reread

import (
	"cmp"
	"crypto/tls"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

// interval is how long the files are taken to be unchanged.
const interval = time.Second

// round counts the calls of All.
var round atomic.Uint64

// All has every Value read its files again at its next use, changed or not.
func All() { round.Add(1) }

// Value is safe for concurrent use.
type Value[T any] struct {
	files []string
	load  func() (T, error)
	log   *zap.Logger

	mu      sync.Mutex
	value   T
	loaded  []os.FileInfo // the files as of value
	round   uint64
	checked time.Time
	problem string
}

// New returns a value that begins as first, and comes from load whenever one of the
// files has changed. An empty name is no file. log may be nil.
func New[T any](first T, load func() (T, error), log *zap.Logger, files ...string) *Value[T] {
	files = slices.DeleteFunc(slices.Clone(files), func(name string) bool { return name == "" })
	return &Value[T]{value: first, files: files, load: load, log: cmp.Or(log, zap.NewNop())}
}

// Get returns the latest value that could be loaded. A certificate whose new key has
// not been written yet thus leaves the old pair in use.
func (v *Value[T]) Get() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := round.Load()
	forced := now != v.round
	if len(v.files) == 0 || !forced && time.Since(v.checked) < interval {
		return v.value
	}
	v.round, v.checked = now, time.Now()
	found := make([]os.FileInfo, len(v.files))
	for i, name := range v.files {
		found[i], _ = os.Stat(name) // Loading says why one is missing.
		if found[i] != nil && !found[i].Mode().IsRegular() {
			return v.value // A pipe can be read only once.
		}
	}
	changed := !slices.EqualFunc(found, v.loaded, func(a, b os.FileInfo) bool {
		return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
	})
	if !changed && !forced {
		return v.value
	}
	value, err := v.load()
	if err != nil {
		if err.Error() != v.problem {
			v.log.Warn("changed files cannot be used, so the old ones stay in use", zap.Strings("files", v.files), zap.Error(err))
		}
		v.problem = err.Error()
		return v.value
	}
	if changed && v.loaded != nil {
		v.log.Info("changed files are now in use", zap.Strings("files", v.files))
	}
	v.value, v.loaded, v.problem = value, found, ""
	return value
}

// ServerTLS returns settings that serve whatever certificate is in the files.
func ServerTLS(certFile, keyFile string, log *zap.Logger) (*tls.Config, error) {
	load := func() (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		return &pair, err
	}
	first, err := load()
	if err != nil {
		return nil, err
	}
	pair := New(first, load, log, certFile, keyFile)
	pair.Get() // It notes the files, so that the first change is logged.
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.Get(), nil }}, nil
}
