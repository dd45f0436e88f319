package samples

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Service is an ordinary web service, which knows nothing of any balancer. A call waits
// for a worker, computes for ?cpu= milliseconds, waits for ?wait=, calls other
// functions, and streams. It passes no headers on, and goes on when its client has left.
type Service struct {
	// Workers, unless 0, is how many calls it works on at once.
	Workers int
	// Calls are made in turn, as Gateway/function/CALL.
	Gateway string
	Calls   []string
	// Stream is how long it sends events before it ends.
	Stream time.Duration
}

const eventGap = 200 * time.Millisecond

// Handler returns a new instance of the service.
func (s Service) Handler() http.Handler {
	workers := make(chan struct{}, s.Workers)
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cpu, err := requestedTime(r, "cpu")
		wait, waitErr := requestedTime(r, "wait")
		if err = cmp.Or(err, waitErr); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if s.Workers > 0 {
			workers <- struct{}{}
			defer func() { <-workers }()
		}
		_, _ = io.Copy(io.Discard, r.Body)
		compute(context.Background(), cpu)
		time.Sleep(wait)
		for _, target := range s.Calls {
			if err := get(client, s.Gateway+"/function/"+target); err != nil {
				http.Error(w, err.Error(), http.StatusBadGateway)
				return
			}
		}
		for range s.Stream / eventGap {
			_, _ = io.WriteString(w, "data: more\n\n")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(eventGap)
		}
		_, _ = io.WriteString(w, "done\n")
	})
}

func get(client *http.Client, url string) error {
	reply, err := client.Get(url)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("a nested call got %s: %.300s", reply.Status, body)
	}
	return err
}
