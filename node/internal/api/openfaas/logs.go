package openfaas

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/spec/openfaas"
	"github.com/dunlin-faas/dunlin/node/internal/api/admin"
)

// logLine has the name of a node as its Instance.
type logLine struct {
	Name      string    `json:"name"`
	Namespace string    `json:"namespace"`
	Instance  string    `json:"instance"`
	Timestamp time.Time `json:"timestamp"`
	Text      string    `json:"text"`
}

type logQuery struct {
	name, namespace, instance string
	adminapi.LogQuery
}

func parseLogQuery(r *http.Request) (q logQuery, err error) {
	query := r.URL.Query()
	q.name, q.namespace, q.instance = query.Get("name"), openfaas.NamespaceOr(query.Get("namespace")), query.Get("instance")
	if q.name == "" {
		return q, httperr.New(httperr.BadRequest, "name the function, as in ?name=NAME")
	}
	if q.Tail, err = strconv.Atoi(cmp.Or(query.Get("tail"), "-1")); err != nil {
		return q, httperr.New(httperr.BadRequest, "tail is %.40q; it must be a whole number", query.Get("tail"))
	}
	if q.Follow, err = strconv.ParseBool(cmp.Or(query.Get("follow"), "false")); err != nil {
		return q, httperr.New(httperr.BadRequest, "follow is %.40q; it must be true or false", query.Get("follow"))
	}
	if q.Period, err = adminapi.ParsePeriod(query); err != nil {
		return q, httperr.New(httperr.BadRequest, "%v", err)
	}
	if q.Tail <= 0 {
		q.Tail = -1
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
	source := s.apps.FunctionLogs(r.Context(), openfaas.Qualify(q.name, q.namespace))
	source.Node = q.instance
	return admin.Stream(func(w io.Writer, flush func() error) error {
		encoder := json.NewEncoder(w)
		return s.apps.Logs(r.Context(), source, q.LogQuery, func(lines []adminapi.LogLine) error {
			for _, l := range lines {
				if err := encoder.Encode(logLine{q.name, q.namespace, l.Node, l.Time, l.Text}); err != nil {
					return err
				}
			}
			return flush()
		})
	}), nil
}
