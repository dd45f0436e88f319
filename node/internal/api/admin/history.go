package admin

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
)

func (a appRoutes) events(r *http.Request) (any, error) {
	limit, err := number(r, "limit", 100, 1)
	if err != nil {
		return nil, err
	}
	period, err := adminapi.ParsePeriod(r.URL.Query())
	if err != nil {
		return nil, badRequest(err)
	}
	return a.apps.Events(r.Context(), r.URL.Query().Get("app"), period, limit)
}

func (a appRoutes) logs(r *http.Request) (_ any, err error) {
	q := adminapi.LogQuery{Follow: isSet(r, "follow"), Crashes: isSet(r, "crashes")}
	if q.Tail, err = number(r, "tail", -1, -1); err != nil {
		return nil, err
	}
	if q.Period, err = adminapi.ParsePeriod(r.URL.Query()); err != nil {
		return nil, badRequest(err)
	}
	source, err := a.apps.FindLogs(r.Context(), r.PathValue("name"))
	if err != nil {
		return nil, err
	}
	return Stream(func(w io.Writer, flush func() error) error {
		encoder := json.NewEncoder(w)
		return a.apps.Logs(r.Context(), source, q, func(lines []adminapi.LogLine) error {
			for _, line := range lines {
				if err := encoder.Encode(line); err != nil {
					return err
				}
			}
			return flush()
		})
	}), nil
}
