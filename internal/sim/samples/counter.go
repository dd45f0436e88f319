package samples

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
)

const (
	snapshotPath = "/_dunlin/snapshot"
	maxBallast   = 1 << 30
	// A snapshot is this version, the count in eight bytes, and the ballast.
	counterVersion = 1
	counterHeader  = 1 + 8
)

// counter is a stateful function. Its ballast stands for a larger state.
type counter struct {
	mu      sync.Mutex
	count   uint64
	ballast []byte // replaced or appended to, never changed in place
}

func (c *counter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == snapshotPath && r.Method == http.MethodGet:
		c.snapshot(w)
	case r.URL.Path == snapshotPath && r.Method == http.MethodPut:
		c.restore(w, r)
	case r.URL.Path == snapshotPath:
		w.Header().Set("Allow", "GET, PUT")
		http.Error(w, "use GET or PUT", http.StatusMethodNotAllowed)
	case r.URL.Path == "/ballast" && r.Method == http.MethodPut:
		c.addBallast(w, r.URL.Query().Get("bytes"))
	default:
		c.mu.Lock()
		if !r.URL.Query().Has("peek") {
			c.count++
		}
		count, ballast := c.count, len(c.ballast)
		c.mu.Unlock()
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Ballast-Bytes", strconv.Itoa(ballast))
		_, _ = fmt.Fprintln(w, count)
	}
}

func (c *counter) addBallast(w http.ResponseWriter, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := strconv.Atoi(text)
	if room := maxBallast - len(c.ballast); err != nil || n < 0 || n > room {
		http.Error(w, fmt.Sprintf("bytes must be a whole number from 0 to %d, not %.40q", room, text), http.StatusBadRequest)
		return
	}
	// Zeros would be pages that the kernel never has to provide.
	c.ballast = append(c.ballast, bytes.Repeat([]byte{0xA5}, n)...)
	w.WriteHeader(http.StatusNoContent)
}

func (c *counter) snapshot(w http.ResponseWriter) {
	c.mu.Lock()
	header, ballast := binary.BigEndian.AppendUint64([]byte{counterVersion}, c.count), c.ballast
	c.mu.Unlock()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(len(header)+len(ballast)))
	_, _ = w.Write(header) // The length shows the reader if either write failed.
	_, _ = w.Write(ballast)
}

func (c *counter) restore(w http.ResponseWriter, r *http.Request) {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, counterHeader+maxBallast))
	_, noFailFile := os.Stat(os.Getenv("COUNTER_FAIL_FILE"))
	switch {
	case os.Getenv("COUNTER_FAIL_RESTORE") != "" || noFailFile == nil:
		http.Error(w, "restoring fails because of COUNTER_FAIL_RESTORE or COUNTER_FAIL_FILE", http.StatusInternalServerError)
	case err != nil:
		http.Error(w, "reading the snapshot: "+err.Error(), http.StatusBadRequest)
	case len(data) < counterHeader || data[0] != counterVersion:
		http.Error(w, fmt.Sprintf("this is not a counter's snapshot of version %d", counterVersion), http.StatusBadRequest)
	default:
		c.mu.Lock()
		c.count, c.ballast = binary.BigEndian.Uint64(data[1:]), slices.Clip(data[counterHeader:])
		c.mu.Unlock()
		w.WriteHeader(http.StatusNoContent)
	}
}
