package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/sys/backoff"
)

func (f *asyncFlags) newResultCommand() *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:     "result {ID | TICKET | LOCATION}",
		Short:   "Print the result of an async call",
		Example: "  dunlin async result --wait 6f1c2a9e-0d53-4c1b-9a77-2b8e5f0c4d11",
		Long:    "Print the result of an async call. Only a look-up by ID needs the admin token.\nThe exit status is 1 unless the call is done, with a status below 400.",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ticket, err := f.ticket(cmd, args[0])
			if err != nil {
				return err
			}
			reply, err := f.fetchResult(cmd, ticket, wait)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			return f.printResult(cmd, reply)
		},
	}
	cmd.Flags().BoolVarP(&wait, "wait", "w", false, "wait until the call is done or dead")
	return cmd
}

func (f *asyncFlags) ticket(cmd *cobra.Command, id string) (string, error) {
	// A ticket comes alone, or at the end of a Location.
	ticketForm := regexp.MustCompile(`(?:^|` + adminapi.AsyncResultPrefix + `)([0-9a-f]{16}\.[0-9a-f]{32})$`)
	if match := ticketForm.FindStringSubmatch(id); match != nil {
		return match[1], nil
	}
	if id == "" {
		return "", badUsage("the ID is empty")
	}
	var list adminapi.AsyncList
	if err := f.ask(cmd, http.MethodGet, asyncQuery(adminapi.AsyncFilter{ID: id}, 10), nil, &list); err != nil {
		return "", err
	}
	if len(list.Calls) > 0 && list.Calls[0].Ticket == "" {
		return "", statusError{errors.New("a read-only token does not open results; give the call's ticket"), exitDenied}
	}
	switch len(list.Calls) {
	case 0:
		return "", errors.Join(noSuch("no live node has an async call with the ID %q; its result may have expired", id), leftOut(list.Failures))
	case 1:
		return list.Calls[0].Ticket, nil
	}
	choices := ""
	for _, c := range list.Calls {
		choices += "\n" + printable(fmt.Sprintf("  %s  %s of %s, %s", c.Ticket, c.Function, c.Tenant, ago(c.Accepted)))
	}
	return "", fmt.Errorf("several calls have the ID %q; give the ticket of one:%s", id, choices)
}

func unfinished(state string) bool {
	return state == adminapi.AsyncQueued || state == adminapi.AsyncRunning
}

// fetchResult, if it waits, also waits for the call's node to return.
func (f *asyncFlags) fetchResult(cmd *cobra.Command, ticket string, wait bool) (*http.Response, error) {
	base, err := f.url()
	if err != nil {
		return nil, err
	}
	client, err := f.client()
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(cmd.Context(), http.MethodGet, base+adminapi.AsyncResultPrefix+ticket, nil)
	if err != nil {
		return nil, err
	}
	polling := backoff.Policy{Min: 20 * time.Millisecond, Max: time.Second}
	for pause := polling.Min; ; pause = polling.Next(pause) {
		reply, err := client.Do(request)
		if err != nil {
			return nil, withHint(err)
		}
		if !wait || !unfinished(reply.Header.Get(adminapi.AsyncStateHeader)) && reply.Header.Get(httperr.Header) != httperr.Unreachable {
			return reply, nil
		}
		_, _ = io.Copy(io.Discard, reply.Body) // This only saves the connection.
		reply.Body.Close()
		if !backoff.Sleep(cmd.Context(), pause) {
			return nil, errors.New("stopped waiting; the call goes on")
		}
	}
}

// asyncResult is what --json prints. A body that is not UTF-8 is in base64.
type asyncResult struct {
	ID         string      `json:"id"`
	State      string      `json:"state"`
	Status     int         `json:"status,omitempty"`
	Headers    http.Header `json:"headers,omitempty"`
	Body       string      `json:"body,omitempty"`
	BodyBase64 []byte      `json:"body_base64,omitempty"`
}

func (f *asyncFlags) printResult(cmd *cobra.Command, reply *http.Response) (err error) {
	state := reply.Header.Get(adminapi.AsyncStateHeader)
	switch {
	case state == "":
		if fault := httperr.Read(reply); fault != nil {
			return fault
		}
		return fmt.Errorf("the answer has status %d and no state; is this a Dunlin node?", reply.StatusCode)
	case f.json:
		err = printResultJSON(cmd, reply, state)
	case !unfinished(state):
		err = printReply(cmd, reply)
	}
	if unfinished(state) {
		return fmt.Errorf("the call is still %s; --wait waits for it", state)
	}
	if state == adminapi.AsyncDead && err != nil {
		return fmt.Errorf("the call is a dead letter: %w", err)
	}
	return err
}

func printResultJSON(cmd *cobra.Command, reply *http.Response, state string) error {
	result := asyncResult{ID: reply.Header.Get("X-Call-Id"), State: state}
	if !unfinished(state) {
		body, err := io.ReadAll(reply.Body)
		if err != nil {
			return fmt.Errorf("the reply is incomplete: %w", err)
		}
		if result.Status, result.Headers = reply.StatusCode, reply.Header; utf8.Valid(body) {
			result.Body = string(body)
		} else {
			result.BodyBase64 = body
		}
	}
	if err := printJSON(cmd.OutOrStdout(), result); err != nil || result.Status < http.StatusBadRequest {
		return err
	}
	return fmt.Errorf("the result has status %d", result.Status)
}
