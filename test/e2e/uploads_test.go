package e2e_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func unsized(data []byte) option {
	return func(r *http.Request) { stream(bytes.NewReader(data), -1)(r) }
}

// stallUpload starts a call whose body of unknown length stops after size bytes,
// until finish is called.
func stallUpload(t *testing.T, n *node, function string, size int, options ...option) (finish func() reply) {
	t.Helper()
	data, send := io.Pipe()
	t.Cleanup(func() { send.Close() })
	done := goCall(n, function, append(options, stream(data, -1))...)
	_, err := send.Write(noise(size))
	must.Succeed(t, err)
	return func() reply {
		send.Close()
		return receive(t, "the reply", done)
	}
}

// awaitSpooled allows for the end of each body, which is still in memory.
func awaitSpooled(t *testing.T, n *node, size int) {
	t.Helper()
	must.Eventually(t, "the uploads are on disk", func() bool { return metric(t, n, "spooled_bytes") >= size*3/4 })
}

func TestBodiesOfUnknownLength(t *testing.T) {
	t.Parallel()
	url, tight := serveHandlers(t, "n1"), settings{"max_spool": "4MiB", "slots": 1}
	_, nodes := form(t, merged(tight, noFunctions()), merged(tight, settings{"functions": []settings{
		{"name": "work", "url": url},
		{"name": "brief", "url": url, "timeout": "2s", "sla": "2s"},
		{"name": "live", "url": url, "stream_uploads": true},
		script("length", `echo $Http_Content_Length $(wc -c)`),
	}}))
	for name, test := range map[string]func(*testing.T, *node){
		"arrive with a length":        testUploadsGetALength,
		"may outlast the timeout":     testSlowUpload,
		"stream if the function asks": testStreamedUpload,
		"are private and bounded":     testSpoolIsBounded,
	} {
		t.Run(name, func(t *testing.T) { bothWays(t, nodes[0], nodes[1], test) })
	}
}

func testUploadsGetALength(t *testing.T, n *node) {
	for _, size := range []int{0, 5, 64 << 10, 64<<10 + 1, 72 << 10, 144 << 10, 3 << 20} {
		data := noise(size)
		r := call(n, "work", unsized(data), header("Expect", "100-continue"), func(r *http.Request) { r.Trailer = http.Header{"X-Sum": {"1"}} })
		r.carried(t, data)
		equal(t, "Content-Length", r.echo(t).Headers.Get("Content-Length"), fmt.Sprint(size))
		equal(t, "in exec mode", call(n, "length", unsized(data)).ok(t).body, fmt.Sprintln(size, size))
	}
	// A function that reads none of it leaves nothing for the next caller.
	equal(t, "status", call(n, "work", unsized(noise(3<<20)), servedBy(http.NotFound)).status, http.StatusNotFound)
	call(n, "work").carried(t, nil)
}

func testSlowUpload(t *testing.T, n *node) {
	data, send := io.Pipe()
	done := goCall(n, "brief", stream(data, -1))
	for range 25 {
		time.Sleep(100 * time.Millisecond)
		_, err := send.Write([]byte("x"))
		must.Succeed(t, err)
	}
	must.Succeed(t, send.Close())
	receive(t, "the reply", done).carried(t, bytes.Repeat([]byte("x"), 25))
	equal(t, "late calls", metric(t, n, "calls_total", `outcome="late"`), 0)
}

func testStreamedUpload(t *testing.T, n *node) {
	data, send := io.Pipe()
	defer send.Close()
	go fmt.Fprintln(send, "first")
	response, err := open(client, n.URL+"/function/live", under(patience(t)), stream(data, -1), servedBy(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex() // An HTTP/1 server can.
		for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprintln(w, lines.Text())
		}
	}))
	must.Succeed(t, err)
	defer response.Body.Close()
	line, err := bufio.NewReader(response.Body).ReadString('\n')
	must.Succeed(t, err)
	equal(t, "the answer to an open upload", line, "first\n")
}

func testSpoolIsBounded(t *testing.T, n *node) {
	awaitMetric(t, n, "spooled_bytes", 0)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	stallUpload(t, n, "work", 1<<20, under(ctx))
	finish := stallUpload(t, n, "work", 2<<20)
	awaitSpooled(t, n, 3<<20)
	named, err := filepath.Glob(filepath.Join(n.DataDir, "*spool*"))
	must.Succeed(t, err)
	equal(t, "files with a name", len(named), 0)

	// The two hold nothing of the one slot, and only their share of the disk.
	call(n, "work", unsized(noise(100))).carried(t, noise(100))
	call(n, "work", body(noise(8<<20))).carried(t, noise(8<<20))
	call(n, "work", unsized(noise(2<<20))).fails(t, http.StatusServiceUnavailable, httperr.StoreFull, "max_spool", "Content-Length")
	leave()
	finish().carried(t, noise(2<<20))
	awaitMetric(t, n, "spooled_bytes", 0)
	call(n, "work", unsized(noise(5<<20))).fails(t, http.StatusRequestEntityTooLarge, httperr.BodyTooLarge, "max_spool")
	must.Eventually(t, "the files are closed", func() bool {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.PID())) // The pattern is valid.
		for _, file := range files {
			if name, _ := os.Readlink(file); strings.Contains(name, ".spool-") {
				return false
			}
		}
		return true
	})
}

func TestAnUploadThatWouldFillTheDiskIsRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if runtime.GOOS != "linux" || exec.Command("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", dir).Run() != nil {
		dockertest.Unavailable(t, "this test needs to mount a small disk")
	}
	t.Cleanup(func() { must.Succeed(t, syscall.Unmount(dir, 0)) })
	_, nodes := form(t, settings{"data_dir": filepath.Join(dir, "data")})
	n := nodes[0]
	call(n, "work", unsized(noise(20<<20))).fails(t, http.StatusServiceUnavailable, httperr.StoreFull, "disk", "full")
	finish := stallUpload(t, n, "work", 10<<20)
	awaitSpooled(t, n, 10<<20)
	equal(t, "an async call meanwhile", submit(n, "work").status, http.StatusAccepted)
	finish().carried(t, noise(10<<20))
}
