package process

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

// Supervise keeps the command serving HTTP on $PORT, as [Keep] describes.
func Supervise(spec Spec, onChange func(State)) (*Service, error) {
	spec.Env = ServerEnv(spec.Env)
	p, err := newProgram(spec)
	if err != nil {
		return nil, err
	}
	if err := reaper.acquire(); err != nil {
		return nil, err
	}
	return keep(Plan{Launch: p.serve, Paused: p.Paused, StartTimeout: p.StartTimeout, Logger: p.Logger, Log: p.Log}, onChange, reaper.release), nil
}

// ServerEnv returns a server's variables with their defaults. Python would keep what
// is printed to a pipe until it had 8 KiB of it.
func ServerEnv(env map[string]string) map[string]string {
	all := map[string]string{"PYTHONUNBUFFERED": "1"}
	maps.Copy(all, env)
	return all
}

var portVariable = regexp.MustCompile(`\$?\$(PORT\b|\{PORT\})`)

// ExpandPort replaces $PORT and ${PORT} in a server's command. A doubled $ stands for itself.
func ExpandPort(command []string, port string) []string {
	expanded := slices.Clone(command)
	for i, arg := range command {
		expanded[i] = portVariable.ReplaceAllStringFunc(arg, func(found string) string {
			if found[1] == '$' {
				return found[1:]
			}
			return port
		})
	}
	return expanded
}

// serverRun is the Run of a command.
type serverRun struct {
	*child
	address string
}

func (p *program) serve() (Run, error) {
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(address)
	c, err := p.start(ExpandPort(p.Command, port), []string{"PORT=" + port}, false)
	if err != nil {
		return nil, err
	}
	return serverRun{c, address}, nil
}

func (r serverRun) Address() string                      { return r.address }
func (r serverRun) Allowance() time.Duration             { return 0 }
func (r serverRun) Ended() <-chan struct{}               { return r.exited }
func (r serverRun) SetFrozen(frozen bool) error          { return r.program.setFrozen(frozen) }
func (r serverRun) Usage(context.Context) (Usage, error) { return r.program.usage() }
func (r serverRun) CPUTime() (time.Duration, error)      { return r.program.cpuTime() }

func (r serverRun) Probe(ctx context.Context) error {
	if path := r.program.ReadyPath; path != "" {
		return ProbePath(ctx, r.address, path)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (r serverRun) Close(cause error) *Failure {
	p := r.program
	_ = p.setFrozen(false) // The kill that follows SIGTERM tries again.
	r.stop(p.StopTimeout)
	if cause == nil {
		cause = fmt.Errorf("the process ended (%s)", r.exitStatus())
	}
	// A script that its user cannot read starts, and only then fails.
	if file, missing := p.locate(); missing == nil {
		if barred := p.account.checkAccess(p.Dir, file); barred != nil {
			cause = fmt.Errorf("%w; %w", barred, cause)
		}
	}
	return r.failure(cause)
}

// Servers' ports lie above those that Linux gives to whoever asks for any port, and
// are handed out in turn. A port is unbound while its server starts. Were it given
// out again meanwhile, the other server would pass the first one's probe and get its calls.
const firstPort, portCount, portTries = 61000, 1<<16 - 61000, 64

var (
	// portOffset keeps the nodes of one machine apart.
	portOffset = rand.Uint32N(portCount)
	portsTried atomic.Uint32
)

// freeAddress finds a loopback port. If another program takes it first, the
// process fails to bind and is restarted on another.
func freeAddress() (string, error) {
	var errs []error
	for _, host := range []string{"127.0.0.1", "::1"} {
		listener, err := listenInTurn(host)
		if err == nil {
			return listener.Addr().String(), listener.Close()
		}
		errs = append(errs, err)
	}
	return "", fmt.Errorf("finding a free loopback port: %w", errors.Join(errs...))
}

func listenInTurn(host string) (net.Listener, error) {
	for range portTries {
		port := firstPort + (portOffset+portsTried.Add(1))%portCount
		if listener, err := net.Listen("tcp", net.JoinHostPort(host, fmt.Sprint(port))); !errors.Is(err, syscall.EADDRINUSE) {
			return listener, err
		}
	}
	return net.Listen("tcp", net.JoinHostPort(host, "0"))
}

// ProbePath checks that the server at address answers GET path with 2xx.
func ProbePath(ctx context.Context, address, path string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	if err != nil {
		return err
	}
	transport := &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("GET %s answered %d", path, resp.StatusCode)
	}
	return nil
}
