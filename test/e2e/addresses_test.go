package e2e_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/testing/dockertest"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// subnet stands for machines that each have an address of their own, and all use
// the same ports. It is a random /24 of loopback, which Linux serves whole.
type subnet string

// Host returns an address, for a number from 1 to 254.
func (s subnet) Host(number int) string { return string(s) + strconv.Itoa(number) }

func newSubnet(t *testing.T) subnet {
	t.Helper()
	s := subnet(fmt.Sprintf("127.%d.%d.", 1+mathrand.IntN(250), mathrand.IntN(256)))
	listener, err := net.Listen("tcp", s.Host(1)+":0")
	if err != nil {
		dockertest.Unavailable(t, "each node needs a loopback address of its own: "+err.Error())
	}
	listener.Close()
	return s
}

func TestNodesAreKnownByTheirDataDirectory(t *testing.T) {
	t.Parallel()
	subnet := newSubnet(t)
	// With no name, each takes this machine's.
	at := func(number int) settings { return settings{"bind": subnet.Host(number), "name": nil} }
	c, nodes := form(t, merged(at(1), noFunctions()), at(2))
	entry, mover := nodes[0], nodes[1]
	peers := func(n *node) adminapi.Cluster {
		view, err := n.Peers(t.Context())
		must.Succeed(t, err)
		return view
	}
	before := peers(entry).Peers
	if len(before) != 2 || before[0].Name != before[1].Name || before[0].ID == before[1].ID {
		t.Fatalf("two nodes with one host name: %+v", before)
	}
	call(entry, "work").ok(t)

	// It comes back elsewhere, while its peer still takes it for alive.
	mover.Kill()
	moved := c.add(merged(at(3), settings{"data_dir": mover.DataDir}))
	must.Eventually(t, "the node is known at its new address", func() bool {
		now := peers(entry).Peers
		return len(now) == 2 && now[1].ID == before[1].ID && now[1].RPC == moved.RPC && call(entry, "work").good()
	})

	copied := filepath.Join(t.TempDir(), "copy")
	must.Succeed(t, os.Mkdir(copied, 0o700))
	identity, err := os.ReadFile(filepath.Join(mover.DataDir, "identity.json"))
	must.Succeed(t, err)
	must.Succeed(t, os.WriteFile(filepath.Join(copied, "identity.json"), identity, 0o600))
	clone := c.add(merged(at(4), settings{"data_dir": copied}))
	awaitLog(t, clone.Process, "its data directory was probably copied")
	awaitLog(t, entry.Process, "a node is ignored because an older one has its ID")
	must.Eventually(t, "the copy says why it cannot join", func() bool { return strings.Contains(peers(clone).JoinError, moved.Gossip) })
	contains(t, c.as(t, clone).run("", "peers").stderr, "same ID", "copied")
	equal(t, "the address in use", peers(entry).Peers[1].RPC, moved.RPC)
	call(entry, "work").ok(t)
}

// machine is a network namespace, which lasts as long as the process that holds it.
type machine struct {
	c   *cluster
	pid string
}

func (c *cluster) machine(setup ...string) machine {
	c.t.Helper()
	if out, err := exec.Command("unshare", "--net", "sh", "-c", "nsenter -V && ip link add eth0 type veth peer name eth1 && ip addr add fd00::1/64 dev eth0").CombinedOutput(); err != nil {
		dockertest.Unavailable(c.t, fmt.Sprintf("network namespaces need root, IPv6, iproute2 and util-linux: %v: %s", err, out))
	}
	holder, err := c.Spawn("machine-"+rand.Text(), nil, "unshare", "--net", "sh", "-c", "echo ready; exec sleep 600")
	must.Succeed(c.t, err)
	awaitLog(c.t, holder, "ready")
	m := machine{c, strconv.Itoa(holder.PID())}
	m.ip(append([]string{"link set lo up"}, setup...)...)
	return m
}

func (m machine) enter(command ...string) []string {
	return append([]string{"--net", "--target", m.pid}, command...)
}

func (m machine) ip(commands ...string) {
	m.c.t.Helper()
	cmd := exec.Command("nsenter", m.enter("ip", "-batch", "-")...)
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		m.c.t.Fatalf("ip %q: %v\n%s", commands, err, out)
	}
}

// wire joins two machines by a device of that name, with an address at each end.
func (m machine) wire(device, address string, other machine, otherAddress string) {
	m.c.t.Helper()
	m.ip(fmt.Sprintf("link add %s type veth peer name %[1]s netns %s", device, other.pid))
	for end, address := range map[machine]string{m: address, other: otherAddress} {
		if strings.Contains(address, ":") {
			address += " nodad"
		}
		end.ip("addr add "+address+" dev "+device, "link set "+device+" up")
	}
}

// node starts one on the default ports, and checks the gossip address that it prints.
func (m machine) node(name, want string, args ...string) {
	m.c.t.Helper()
	p, err := m.c.Spawn(name, nil, "nsenter", m.enter(append([]string{
		binary, "node", "--name", name, "--data-dir", name, "--cluster-key-file", m.c.KeyFile, "--cgroups", "off", "--docker", "off",
	}, args...)...)...)
	must.Succeed(m.c.t, err)
	must.Eventually(m.c.t, name+" is up", func() bool {
		return strings.Contains(p.Log(), "the node is up") || strings.Contains(p.Log(), "dunlin:")
	})
	contains(m.c.t, p.Log(), fmt.Sprintf(`"gossip":%q`, want))
}

// reaches waits until the node at url has had an answer from each peer's rpc port.
func (m machine) reaches(url string, count int) {
	m.c.t.Helper()
	must.Eventually(m.c.t, "the nodes talk", func() bool {
		out, _ := exec.Command("nsenter", m.enter(binary, "key", "--json", "--node", url, "--cluster-key-file", m.c.KeyFile)...).Output()
		var nodes []adminapi.NodeKeys
		answered := 0
		if json.Unmarshal(out, &nodes) == nil {
			for _, n := range nodes {
				if n.InUse != "" {
					answered++
				}
			}
		}
		return answered == count
	})
}

func TestNodesChooseTheirAddress(t *testing.T) {
	t.Parallel()
	t.Run("loopback only", func(t *testing.T) {
		c := newCluster(t)
		for name, args := range map[string][]string{"default": nil, "everywhere": {"--bind", "0.0.0.0"}} {
			m := c.machine()
			m.node(name, "127.0.0.1:7946", args...)
			m.reaches("127.0.0.1:8080", 1)
		}
	})
	t.Run("IPv6 only", func(t *testing.T) {
		c := newCluster(t)
		const noIPv4 = "addr del 127.0.0.1/8 dev lo"
		a, b, alone := c.machine(noIPv4), c.machine(noIPv4), c.machine(noIPv4)
		a.wire("eth0", "fd00::1/64", b, "fd00::2/64")
		a.node("a", "[fd00::1]:7946", "--bind", "::")
		b.node("b", "[fd00::2]:7946", "--bind", "eth0", "--join", "fd00::1")
		a.reaches("[::1]:8080", 2)
		b.reaches("[fd00::2]:8080", 2)
		alone.node("alone", "[::1]:7946")
		alone.reaches("[::1]:8080", 1)
	})
	t.Run("several interfaces", func(t *testing.T) {
		c := newCluster(t)
		a, b, elsewhere := c.machine(), c.machine(), c.machine()
		a.wire("docker0", "172.17.0.1/16", elsewhere, "172.17.0.2/16")
		b.wire("wlan0", "192.168.1.2/24", elsewhere, "192.168.1.1/24")
		a.wire("eth0", "10.0.0.1/24", b, "10.0.0.2/24")
		a.node("a", "10.0.0.1:7946", "--bind", "0.0.0.0")                       // not the containers' bridge
		b.node("b", "10.0.0.2:7946", "--bind", "0.0.0.0", "--join", "10.0.0.1") // the seed's network
		a.reaches("127.0.0.1:8080", 2)
		b.reaches("127.0.0.1:8080", 2)
	})
}
