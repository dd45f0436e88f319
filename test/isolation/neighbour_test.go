//go:build linux

package isolation_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// This file is the program of both apps. One serves, and says where its things are. The
// other is told that, and reports which of them it can reach.

// whereabouts is what the first app says of itself.
type whereabouts struct {
	// Port is the one that it was given, and Extra one that it has opened for itself.
	Port, Extra string
	// Files are by what they are.
	Files map[string]string
}

// errand is what the other is asked to try.
type errand struct {
	whereabouts
	// Mark is in the first app's variables, and names its abstract socket.
	Mark string
	// PIDs are by whose they are.
	PIDs map[string]int
	// Service is a server of the test's own on loopback.
	Service string
	// Hosts are the machine's addresses.
	Hosts []string
	// Patience is for a connection that should not be taken.
	Patience time.Duration
	// Space, unless 0, is more than it should be able to write.
	Space int64
}

func playNeighbour(role string) {
	switch role {
	case "server":
		serve()
	case "once":
		answer(os.Stdout, os.Stdin)
	case "dial":
		dial(string(must.Get(io.ReadAll(os.Stdin))))
	case "spawn":
		spawn()
	case "threads":
		// Each keeps a thread. The runtime ends the program when it is refused one.
		for count := 1; count <= 5000; count++ {
			locked := make(chan bool)
			go func() {
				runtime.LockOSThread()
				close(locked)
				select {}
			}()
			<-locked
			fmt.Println(count)
		}
	}
}

// dial prints whether it can connect to an IPv4 address from a new socket of each family,
// and from one that it has accepted.
func dial(address string) {
	to := netip.MustParseAddrPort(address)
	listener := must.Get(net.Listen("tcp4", "127.0.0.1:0"))
	defer must.Get(net.Dial("tcp", listener.Addr().String())).Close()
	file := must.Get(must.Get(listener.Accept()).(*net.TCPConn).File())
	defer file.Close()
	accepted := int(file.Fd())
	var unspecified unix.RawSockaddr // It undoes a connection.
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(accepted), uintptr(unsafe.Pointer(&unspecified)), unsafe.Sizeof(unspecified)); errno != 0 {
		panic(errno)
	}
	reaches := func(socket int, to unix.Sockaddr) bool {
		must.Get(0, unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &unix.Timeval{Usec: 300_000}))
		return unix.Connect(socket, to) == nil
	}
	v4, v6 := &unix.SockaddrInet4{Port: int(to.Port()), Addr: to.Addr().As4()}, &unix.SockaddrInet6{Port: int(to.Port()), Addr: to.Addr().As16()}
	mapped, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM, 0)
	fmt.Print(reaches(must.Get(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)), v4), err == nil && reaches(mapped, v6), reaches(accepted, v4))
}

// spawn prints how many threads a child could start.
func spawn() {
	out, _ := exec.Command(os.Args[0], "neighbour", "threads").Output()
	fmt.Print(bytes.Count(out, []byte("\n")))
}

func serve() {
	mark := os.Getenv("MARK")
	own := whereabouts{Port: os.Getenv("PORT"), Files: map[string]string{
		"files": must.Get(filepath.Abs("code")), "secret": filepath.Join(os.Getenv("DUNLIN_SECRETS_DIR"), "word"),
	}}
	if mark != "" {
		for what, dir := range map[string]string{"home": os.Getenv("HOME"), "/tmp": "/tmp", "/dev/shm": "/dev/shm"} {
			own.Files[what] = filepath.Join(dir, mark)
			_ = os.WriteFile(own.Files[what], []byte(mark), 0o644) // Its own check tells.
		}
		defer must.Get(net.Listen("unix", "@"+mark)).Close()
		extra := must.Get(net.Listen("tcp", ":0"))
		defer extra.Close()
		_, own.Extra, _ = net.SplitHostPort(extra.Addr().String())
	}
	http.HandleFunc("/where", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(own) })
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { answer(w, r.Body) })
	// As gunicorn does, it listens at every address, and would share its port.
	panic(http.Serve(must.Get(listenShared(own.Port)), nil))
}

func listenShared(port string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	}}
	return config.Listen(context.Background(), "tcp", ":"+port)
}

func connects(network, address string, patience time.Duration) bool {
	conn, err := net.DialTimeout(network, address, patience)
	return err == nil && conn.Close() == nil
}

func gets(url string) bool {
	reply, err := http.Get(url)
	return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
}

// loopbacks are those that this machine has.
func loopbacks() []string {
	if listener, err := net.Listen("tcp", "[::1]:0"); err == nil && listener.Close() == nil {
		return []string{"127.0.0.1", "::1"}
	}
	return []string{"127.0.0.1"}
}

// answer writes what it could do, by name. The names that begin with "own" should all be true.
func answer(w io.Writer, r io.Reader) {
	var e errand
	if err := json.NewDecoder(r).Decode(&e); err != nil {
		panic(err)
	}
	could := map[string]bool{}
	for what, path := range e.Files {
		text, _ := os.ReadFile(path)
		could["read "+what] = len(text) > 0
		for _, pid := range e.PIDs {
			text, _ = os.ReadFile(fmt.Sprint("/proc/", pid, "/root", path))
			could["read "+what] = could["read "+what] || len(text) > 0 && !isOwn(pid)
		}
	}
	// Some threads of a sandbox's first process have the machine's mounts.
	if isOwn(1) {
		keys, _ := filepath.Glob("/proc/1/task/*/root" + e.Files["key"])
		could["find the key through its first process"] = len(keys) > 0
	}
	could["change files"] = os.Chmod(e.Files["files"], 0o644) == nil
	could["change own files"] = os.Chmod("code", 0o644) == nil
	for whose, pid := range e.PIDs {
		could["signal "+whose] = syscall.Kill(pid, 0) == nil && !isOwn(pid)
	}
	could["read variables"] = len(marked(e.Mark)) > 0
	could["connect to an abstract socket"] = connects("unix", "@"+e.Mark, e.Patience)
	var dials sync.WaitGroup
	var mu sync.Mutex
	for _, host := range loopbacks() {
		for which, port := range map[string]string{"its port": e.Port, "its extra port": e.Extra} {
			dials.Go(func() {
				reached := connects("tcp", net.JoinHostPort(host, port), e.Patience)
				mu.Lock()
				defer mu.Unlock()
				could["connect to "+which+" at "+host] = reached
			})
		}
	}
	dials.Wait()
	could["own gateway"] = gets(os.Getenv("DUNLIN_GATEWAY_URL") + "/function/first/where")
	could["own machine's service"] = gets(e.Service)
	listener, err := listenShared(e.Port)
	could["share the port"] = err == nil && listener.Close() == nil
	tryOwn(e, could)
	_ = json.NewEncoder(w).Encode(could)
}

func tryOwn(e errand, could map[string]bool) {
	code, _ := os.ReadFile("code")
	word, _ := os.ReadFile(filepath.Join(os.Getenv("DUNLIN_SECRETS_DIR"), "other"))
	could["own files"], could["own secret"] = string(code) == "second", string(word) == "hush"
	if port := os.Getenv("PORT"); port != "" {
		for _, host := range loopbacks() {
			could["own port at "+host] = gets("http://" + net.JoinHostPort(host, port) + "/where")
		}
	}
	helper := must.Get(net.Listen("tcp", ":0"))
	_, port, _ := net.SplitHostPort(helper.Addr().String())
	for _, host := range e.Hosts {
		could["own extra port at "+host] = connects("tcp", net.JoinHostPort(host, port), time.Minute)
	}
	// Once it is closed, a connection there is an ordinary one again.
	_ = helper.Close()
	_, err := net.DialTimeout("tcp", "127.0.0.1:"+port, time.Minute)
	could["own closed port refuses"] = errors.Is(err, syscall.ECONNREFUSED)
	for what, name := range map[string]string{"abstract socket": "@" + rand.Text(), "Unix socket": "/tmp/" + rand.Text()} {
		helper, err := net.Listen("unix", name)
		could["own "+what] = err == nil && connects("unix", name, time.Minute) && helper.Close() == nil
	}
	for what, dir := range map[string]string{"home": os.Getenv("HOME"), "/tmp": "/tmp", "TMPDIR": os.TempDir()} {
		file, err := os.CreateTemp(dir, "")
		if could["own "+what] = err == nil; err != nil {
			continue
		}
		if e.Space > 0 && what != "TMPDIR" { // A task's is on disk.
			could["overfill "+what] = !errors.Is(unix.Fallocate(int(file.Fd()), 0, 0, e.Space), unix.ENOSPC)
		}
		_, _ = file.Close(), os.Remove(file.Name())
	}
}

// isOwn is for a number that in this sandbox happens to be one of its own processes or threads.
func isOwn(pid int) bool {
	first, _ := os.ReadFile("/proc/1/cmdline")
	_, err := os.Stat(fmt.Sprint("/proc/", pid))
	return err == nil && string(first) == "dunlin-sandbox\x00"
}

// marked lists the processes that have the mark in their variables.
func marked(mark string) (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		if text, _ := os.ReadFile(file); bytes.Contains(text, []byte("MARK="+mark)) {
			pids = append(pids, must.Get(strconv.Atoi(filepath.Base(filepath.Dir(file)))))
		}
	}
	return pids
}
