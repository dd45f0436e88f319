package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/sim/loadgen"
)

type invokeFlags struct {
	target
	method, data, taskType string
	headers                []string
	deadline               time.Duration
	verbose, async         bool
	callback               string
}

func newInvokeCommand() *cobra.Command {
	var f invokeFlags
	cmd := &cobra.Command{
		Use:   "invoke NAME[/PATH][?QUERY]",
		Short: "Call a function and print its reply",
		Long:  "Call a function and print its reply. The body is --data, or else standard input if that is a file or a pipe.\nIt fails unless the reply's status is below 400.",
		Example: `  dunlin invoke thumb --deadline 200ms < photo.jpg > small.jpg
  dunlin invoke 'echo/some/path?x=1' --data hello -v
  dunlin async result --wait "$(dunlin invoke report --async < orders.csv)"`,
		Args: cobra.ExactArgs(1),
		RunE: f.run,
	}
	f.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&f.method, "method", "X", http.MethodPost, "HTTP method")
	flags.StringVarP(&f.data, "data", "d", "", "the body, or @FILE")
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "a request header, as 'Name: value'; may be repeated")
	flags.StringVar(&f.taskType, "type", "", "task type, by name or number")
	flags.DurationVar(&f.deadline, "deadline", 0, "the time within which the answer is wanted")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "say on standard error where the call ran")
	flags.BoolVar(&f.async, "async", false, "have the node store the call and run it later; prints the call's ID")
	flags.StringVar(&f.callback, "callback", "", "`URL` to which the result of an --async call is posted")
	flags.BoolVar(&f.json, "json", false, "print the reply's status, headers and body as JSON")
	cmd.MarkFlagsMutuallyExclusive("async", "deadline")
	return cmd
}

func (f *invokeFlags) run(cmd *cobra.Command, args []string) error {
	request, err := f.request(cmd, args[0])
	if err != nil {
		return err
	}
	client, err := f.client()
	if err != nil {
		return err
	}
	start := time.Now()
	reply, err := client.Do(request)
	if err != nil {
		return withHint(err)
	}
	defer reply.Body.Close()
	if f.json {
		return printReplyJSON(cmd, reply)
	}
	if f.async {
		return f.printAccepted(cmd, reply)
	}
	if h := reply.Header; f.verbose {
		fmt.Fprintln(cmd.ErrOrStderr(), printable(fmt.Sprintf("status=%d node=%s action=%s time=%s call=%s", reply.StatusCode,
			h.Get("X-Dunlin-Node"), h.Get("X-Dunlin-Action"), time.Since(start).Round(10*time.Microsecond), h.Get("X-Call-Id"))))
	}
	return printReply(cmd, reply)
}

func (f *invokeFlags) printAccepted(cmd *cobra.Command, reply *http.Response) error {
	if fault := httperr.Read(reply); fault != nil {
		return fault
	}
	if reply.StatusCode != http.StatusAccepted {
		return fmt.Errorf("the answer has status %d, not 202; is this a Dunlin node?", reply.StatusCode)
	}
	if f.verbose {
		fmt.Fprintln(cmd.ErrOrStderr(), printable("status=202 result="+reply.Header.Get("Location")))
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), printable(reply.Header.Get("X-Call-Id")))
	return err
}

// printReply prints a function's reply, and fails unless its status is below 400.
func printReply(cmd *cobra.Command, reply *http.Response) error {
	if fault := httperr.Read(reply); fault != nil {
		return fault
	}
	if _, err := io.Copy(cmd.OutOrStdout(), reply.Body); err != nil {
		return fmt.Errorf("the reply is incomplete: %w", err)
	}
	return checkStatus(reply)
}

func checkStatus(reply *http.Response) error {
	if reply.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("the function answered with status %d", reply.StatusCode)
	}
	return nil
}

// printReplyJSON gives a body that is not UTF-8 as base64.
func printReplyJSON(cmd *cobra.Command, reply *http.Response) error {
	if fault := httperr.Read(reply); fault != nil {
		return fault
	}
	body, err := io.ReadAll(io.LimitReader(reply.Body, adminapi.MaxBody+1))
	if err != nil {
		return fmt.Errorf("the reply is incomplete: %w", err)
	}
	if len(body) > adminapi.MaxBody {
		return fmt.Errorf("the reply is over the %s that --json takes; call without it", size(adminapi.MaxBody))
	}
	shown := map[string]any{"status": reply.StatusCode, "call_id": reply.Header.Get("X-Call-Id"), "headers": reply.Header}
	if utf8.Valid(body) {
		shown["body"] = string(body)
	} else {
		shown["body_base64"] = body
	}
	return errors.Join(printJSON(cmd.OutOrStdout(), shown), checkStatus(reply))
}

func (f *invokeFlags) request(cmd *cobra.Command, function string) (*http.Request, error) {
	base, err := f.url()
	if err != nil {
		return nil, err
	}
	route := "/function/"
	if f.async {
		route = "/async-function/"
	} else if f.callback != "" {
		return nil, badUsage("--callback needs --async")
	}
	header, err := loadgen.ParseHeaders(f.headers)
	if err != nil {
		return nil, err
	}
	body, err := f.body(cmd)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(cmd.Context(), strings.ToUpper(f.method), base+route+function, body)
	if err != nil {
		return nil, err
	}
	if file, ok := body.(*os.File); ok {
		request.ContentLength = remaining(file)
	}
	for name, values := range header {
		request.Header[name] = values
	}
	if f.callback != "" {
		request.Header.Set("X-Callback-Url", f.callback)
	}
	if f.taskType != "" {
		request.Header.Set("X-Dunlin-Task-Type", f.taskType)
	}
	if cmd.Flags().Changed("deadline") {
		request.Header.Set("X-Dunlin-Deadline", strings.ReplaceAll(f.deadline.String(), "µ", "u"))
	}
	return request, nil
}

func (f *invokeFlags) body(cmd *cobra.Command) (io.Reader, error) {
	if path, isFile := strings.CutPrefix(f.data, "@"); isFile {
		file, err := os.Open(path)
		if err != nil {
			return nil, errors.Join(errors.New("--data starts with @, so it names a file"), err)
		}
		return file, nil
	}
	if info, err := os.Stdin.Stat(); err == nil && info.Mode()&os.ModeCharDevice == 0 && !cmd.Flags().Changed("data") {
		return os.Stdin, nil
	}
	return strings.NewReader(f.data), nil
}

// remaining is the unread length of a regular file, and otherwise 0 for unknown.
// Some functions cannot read a body of unknown length.
func remaining(file *os.File) int64 {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	at, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0
	}
	return max(0, info.Size()-at)
}
