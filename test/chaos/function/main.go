//go:build linux

// Command function is what the fault suite deploys. A call's first line is its ID,
// which is appended to the file $EXECUTIONS before any work, and is the reply.
//
//	/?work=D  takes that long
//	/flaky    fails an async call's first delivery, so that it waits in the store
//	/count    counts; see counter.go
//	/hang     never answers
//	/state    answers with the shipped file "version" and the secret $SECRET
//
// After SIGUSR1 no call is answered, as after a deadlock, though connections are still taken.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

func main() {
	executions := io.Discard
	if path := os.Getenv("EXECUTIONS"); path != "" {
		var err error
		if executions, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0); err != nil {
			log.Fatal(err)
		}
	}
	handleCounter(executions)
	http.HandleFunc("/state", state)
	http.HandleFunc("POST /{$}", func(w http.ResponseWriter, r *http.Request) {
		if id, ok := begin(executions, w, r); ok {
			work, _ := time.ParseDuration(r.URL.Query().Get("work")) // None is no work.
			time.Sleep(work)
			fmt.Fprint(w, id)
		}
	})
	http.HandleFunc("POST /flaky", func(w http.ResponseWriter, r *http.Request) {
		if id, ok := begin(executions, w, r); ok {
			if r.Header.Get("X-Dunlin-Attempt") == "1" {
				w.WriteHeader(http.StatusInternalServerError)
			}
			fmt.Fprint(w, id)
		}
	})
	http.HandleFunc("POST /hang", func(w http.ResponseWriter, r *http.Request) {
		if _, ok := begin(executions, w, r); ok {
			<-r.Context().Done()
		}
	})
	deadlocked, stop := signal.NotifyContext(context.Background(), syscall.SIGUSR1)
	err := http.ListenAndServe(":"+os.Getenv("PORT"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if deadlocked.Err() != nil {
			select {}
		}
		http.DefaultServeMux.ServeHTTP(w, r)
	}))
	stop()
	log.Fatal(err)
}

// begin records an execution and reads the rest of the body.
func begin(executions io.Writer, w http.ResponseWriter, r *http.Request) (id string, ok bool) {
	body := bufio.NewReader(r.Body)
	line, err := body.ReadString('\n')
	if err == nil {
		_, err = io.WriteString(executions, line)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, body)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
	return strings.TrimSpace(line), err == nil
}

func state(w http.ResponseWriter, _ *http.Request) {
	version, versionErr := os.ReadFile("version")
	secret, secretErr := os.ReadFile(filepath.Join(os.Getenv("DUNLIN_SECRETS_DIR"), os.Getenv("SECRET")))
	if err := errors.Join(versionErr, secretErr); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	fmt.Fprintf(w, "%s %s", version, secret)
}
