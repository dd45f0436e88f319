// Package samples holds the functions that are built into the binary, for the
// demo, for tests and for trying a node without writing any code.
package samples

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Names returns the samples' names in order.
func Names() []string { return []string{"burn", "counter", "echo", "sleep", "thumbnail"} }

// Handler returns a new instance of a sample.
func Handler(name string) (http.Handler, error) {
	switch name {
	case "burn":
		return http.HandlerFunc(burn), nil
	case "counter":
		return new(counter), nil
	case "echo":
		return http.HandlerFunc(echo), nil
	case "sleep":
		return newSleeper(), nil
	case "thumbnail":
		return http.HandlerFunc(thumbnail), nil
	}
	return nil, fmt.Errorf("there is no sample function %q: choose from %s", name, strings.Join(Names(), ", "))
}

// Echo is the reply of the echo sample: the request as the function saw it.
type Echo struct {
	Method     string      `json:"method"`
	Target     string      `json:"target"`
	Host       string      `json:"host"`
	Headers    http.Header `json:"headers"`
	BodySize   int64       `json:"body_size"`
	BodySHA256 string      `json:"body_sha256"`
}

func echo(w http.ResponseWriter, r *http.Request) {
	hash := sha256.New()
	size, err := io.Copy(hash, r.Body)
	if err != nil {
		http.Error(w, "reading the body: "+err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(Echo{ // Nobody is left to tell if the client has gone.
		Method: r.Method, Target: r.RequestURI, Host: r.Host, Headers: r.Header,
		BodySize: size, BodySHA256: hex.EncodeToString(hash.Sum(nil)),
	})
}
