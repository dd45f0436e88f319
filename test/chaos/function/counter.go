//go:build linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

// handleCounter adds the routes of a stateful counter. A call to /count takes a moment, adds
// one unless it has ?peek, and gives the count in X-Count.
func handleCounter(executions io.Writer) {
	var count atomic.Int64
	http.HandleFunc("POST /count", func(w http.ResponseWriter, r *http.Request) {
		id, ok := begin(executions, w, r)
		if !ok {
			return
		}
		time.Sleep(time.Millisecond)
		step := int64(1)
		if r.URL.Query().Has("peek") {
			step = 0
		}
		w.Header().Set("X-Count", strconv.FormatInt(count.Add(step), 10))
		fmt.Fprint(w, id)
	})
	http.HandleFunc("GET /_dunlin/snapshot", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, count.Load()) })
	http.HandleFunc("PUT /_dunlin/snapshot", func(w http.ResponseWriter, r *http.Request) {
		var restored int64
		if _, err := fmt.Fscan(r.Body, &restored); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		count.Store(restored)
	})
}
