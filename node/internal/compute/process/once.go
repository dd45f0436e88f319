package process

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"sync"
	"syscall"
	"time"
)

// Once runs one process on a stream rather than a call. It returns the last lines
// of stderr, and a *Failure if the process ran and failed. The process is killed
// if ctx ends or either stream breaks. A read of in may outlast Once.
func (e *Exec) Once(ctx context.Context, header http.Header, in io.Reader, out io.Writer) (stderr []string, err error) {
	if !e.admit() {
		return nil, ErrStopped
	}
	defer e.running.Done()
	c, err := e.program.start(e.program.Command, appendHeaders(nil, header), 0)
	if err != nil {
		return nil, err
	}
	kill := func() { c.signal(syscall.SIGKILL) }
	defer context.AfterFunc(ctx, kill)()
	defer context.AfterFunc(e.open, kill)()
	defer c.stdin.Close()
	defer c.stdout.Close()

	// A call knows how to feed a process, and when its output has ended.
	streams := &call{child: c}
	go streams.feed(in)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		<-c.exited
		streams.mu.Lock()
		defer streams.mu.Unlock()
		streams.exited = true
		_ = c.stdout.SetReadDeadline(longAgo)
	})
	if _, err = io.Copy(out, stdoutOf{streams}); err != nil {
		kill()
	}
	watcher.Wait()
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return c.output.Stderr(), err
	}
	if e.open.Err() != nil {
		return nil, ErrStopped
	}
	if c.err != nil {
		err = callFailure(c)
	}
	return c.output.Stderr(), err
}

type stdoutOf struct{ *call }

func (s stdoutOf) Read(p []byte) (int, error) { return s.read(p, time.Time{}) }
