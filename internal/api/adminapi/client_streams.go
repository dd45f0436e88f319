package adminapi

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
)

// maxLogLine is far above the longest line that a node keeps, however it is escaped.
const maxLogLine = 1 << 20

// HasFiles reports whether the node holds the archive with this hash.
func (c Client) HasFiles(ctx context.Context, hash string) (bool, error) {
	err := c.Do(ctx, http.MethodHead, Named(FilesPath, hash), nil, nil)
	if fault, ok := errors.AsType[*httperr.Error](err); ok && fault.Status == http.StatusNotFound {
		return false, nil
	}
	return err == nil, err
}

// PutFiles streams an archive of size bytes to the node, for as long as ctx allows.
func (c Client) PutFiles(ctx context.Context, hash string, archive io.Reader, size int64) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, c.URL+Named(FilesPath, hash), archive)
	if err != nil {
		return err
	}
	request.ContentLength = size
	// A node that refuses the archive can then say why before it is sent.
	request.Header.Set("Expect", "100-continue")
	reply, err := c.send(request)
	if err != nil {
		return err
	}
	return reply.Close()
}

// Logs passes the lines of an app or a function to each. To follow, it goes on until
// ctx or the node ends the stream.
func (c Client) Logs(ctx context.Context, name string, q LogQuery, each func(LogLine) error) error {
	query := q.Query()
	query.Set("tail", strconv.Itoa(q.Tail))
	query.Set("follow", strconv.FormatBool(q.Follow))
	query.Set("crashes", strconv.FormatBool(q.Crashes))
	reply, err := c.open(ctx, http.MethodGet, Named(LogsPath, name)+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	defer reply.Close()
	lines := bufio.NewScanner(reply)
	lines.Buffer(nil, maxLogLine)
	for lines.Scan() {
		if len(lines.Bytes()) == 0 {
			continue
		}
		var line LogLine
		if err := json.Unmarshal(lines.Bytes(), &line); err != nil {
			return fmt.Errorf("cannot read the log from %s: %w", c.URL, cmp.Or(lines.Err(), err))
		}
		if err := each(line); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("the log from %s broke off: %w", c.URL, err)
	}
	return nil
}
