// Command server is the function in the test images. It is the counter sample, with
// the routes that package dockertest lists.
package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dunlin-faas/dunlin/internal/sim/samples"
)

const sickFile = "/dev/shm/sick"

func main() {
	if len(os.Args) > 1 && os.Args[1] == "health" {
		if _, err := os.Stat(sickFile); err == nil {
			log.Fatal("feeling sick")
		}
		return
	}
	if words := os.Getenv("FAIL"); words != "" {
		log.Fatal(words)
	}
	counter, err := samples.Handler("counter")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("starting")
	delay, _ := time.ParseDuration(os.Getenv("DELAY")) // Unset means none.
	time.Sleep(delay)

	http.Handle("/", counter)
	http.HandleFunc("/env", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, os.Getenv(r.FormValue("name"))) })
	http.HandleFunc("/file", func(w http.ResponseWriter, r *http.Request) {
		data, err := os.ReadFile(os.ExpandEnv(r.FormValue("path")))
		if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
		}
		_, _ = w.Write(data)
	})
	http.HandleFunc("/via/", via)
	http.HandleFunc("/dial", func(w http.ResponseWriter, r *http.Request) {
		patience, _ := time.ParseDuration(r.FormValue("within")) // Unset means no limit.
		conn, err := net.DialTimeout("tcp", r.FormValue("to"), patience)
		fmt.Fprint(w, err == nil && conn.Close() == nil)
	})
	http.HandleFunc("/log", func(_ http.ResponseWriter, r *http.Request) { fmt.Println(r.FormValue("text")) })
	http.HandleFunc("/crash", func(http.ResponseWriter, *http.Request) {
		fmt.Fprintln(os.Stderr, "last words")
		os.Exit(3)
	})
	http.HandleFunc("/allocate", func(_ http.ResponseWriter, r *http.Request) {
		n, _ := strconv.Atoi(r.FormValue("bytes")) // Unset means none.
		runtime.KeepAlive(bytes.Repeat([]byte{1}, max(n, 0)))
	})
	http.HandleFunc("/sicken", func(w http.ResponseWriter, _ *http.Request) {
		if err := os.WriteFile(sickFile, nil, 0o600); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	if linger, err := time.ParseDuration(os.Getenv("LINGER")); err == nil {
		terminated, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		context.AfterFunc(terminated, func() {
			time.Sleep(linger)
			fmt.Println("goodbye")
			os.Exit(0)
		})
	}
	// Only in a container, where it has this path, must it listen beyond loopback.
	host := "127.0.0.1"
	if os.Args[0] == "/server" {
		host = ""
	}
	log.Fatal(http.ListenAndServe(host+":"+cmp.Or(os.Getenv("PORT"), "8080"), nil))
}

func via(w http.ResponseWriter, r *http.Request) {
	url := os.Getenv("DUNLIN_GATEWAY_URL") + "/function/" + strings.TrimPrefix(r.RequestURI, "/via/")
	request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, url, nil)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if !r.URL.Query().Has("alone") {
		request.Header.Set("X-Dunlin-Context", r.Header.Get("X-Dunlin-Context"))
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer reply.Body.Close()
	w.WriteHeader(reply.StatusCode)
	_, _ = io.Copy(w, reply.Body)
}
