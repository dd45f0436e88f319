package openfaas

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/api/admin"
)

// logLine has the name of a node as its Instance, since a node runs one.
type logLine struct {
	Name      string    `json:"name"`
	Namespace string    `json:"namespace"`
	Instance  string    `json:"instance"`
	Timestamp time.Time `json:"timestamp"`
	Text      string    `json:"text"`
}

type logQuery struct {
	name, namespace, instance string
	since                     time.Time
	tail                      int // all, unless it is above zero
	follow                    bool
}

func parseLogQuery(r *http.Request) (q logQuery, err error) {
	query := r.URL.Query()
	q.name, q.namespace, q.instance = query.Get("name"), openfaas.NamespaceOr(query.Get("namespace")), query.Get("instance")
	if q.name == "" {
		return q, httperr.New(httperr.BadRequest, "name the function, as in ?name=NAME")
	}
	if q.tail, err = strconv.Atoi(cmp.Or(query.Get("tail"), "-1")); err != nil {
		return q, httperr.New(httperr.BadRequest, "tail is %.40q; it must be a whole number", query.Get("tail"))
	}
	if q.follow, err = strconv.ParseBool(cmp.Or(query.Get("follow"), "false")); err != nil {
		return q, httperr.New(httperr.BadRequest, "follow is %.40q; it must be true or false", query.Get("follow"))
	}
	if text := query.Get("since"); text != "" {
		if q.since, err = time.Parse(time.RFC3339, text); err != nil {
			return q, httperr.New(httperr.BadRequest, "since is %.40q; write it like 2026-01-31T09:30:00Z", text)
		}
	}
	return q, nil
}

func (s *Service) logs(r *http.Request) (any, error) {
	q, err := parseLogQuery(r)
	if err != nil {
		return nil, err
	}
	if _, err := s.Describe(r.Context(), q.name, q.namespace); err != nil {
		return nil, err
	}
	return admin.Stream(func(w io.Writer, flush func() error) error {
		encoder := json.NewEncoder(w)
		return s.apps.Logs(r.Context(), []string{openfaas.Qualify(q.name, q.namespace)}, -1, q.follow, func(lines []adminapi.LogLine) error {
			lines = slices.DeleteFunc(lines, func(l adminapi.LogLine) bool {
				return l.Time.Before(q.since) || q.instance != "" && l.Node != q.instance
			})
			// Only the first batch is of the past.
			if q.tail > 0 {
				lines, q.tail = lines[max(0, len(lines)-q.tail):], 0
			}
			for _, l := range lines {
				if err := encoder.Encode(logLine{q.name, q.namespace, l.Node, l.Time, l.Text}); err != nil {
					return err
				}
			}
			return flush()
		})
	}), nil
}
