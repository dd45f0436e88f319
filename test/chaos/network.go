//go:build linux

package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// The suite's own namespace has a bridge, with a link to each host and no other.
// The range is one that is set aside for tests.
const subnet = "198.18.0."

// isolate makes the bridge, and hides the machine's /run and /dev/shm. It refuses
// to touch namespaces that the suite did not make.
func isolate() error {
	for _, kind := range []string{"net", "mnt"} {
		own, err := os.Readlink("/proc/self/ns/" + kind)
		if err != nil {
			return err
		}
		if parent, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", os.Getppid(), kind)); err != nil || own == parent {
			return fmt.Errorf("%s is set, but this process has no namespaces of its own; unset it", dirVariable)
		}
	}
	for _, dir := range []string{"/run", "/dev/shm"} {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil {
			return fmt.Errorf("mount %s: %w", dir, err)
		}
	}
	return command("link set lo up\nlink add name hub type bridge\naddress add "+subnet+"254/24 dev hub\nlink set hub up\n", "ip", "-batch", "-")
}

// connect gives the host a network namespace, joined to the bridge.
func (h *host) connect() error {
	if err := os.WriteFile(h.namespace, nil, 0o600); err != nil {
		return err
	}
	if err := command("", "unshare", "--net="+h.namespace, "true"); err != nil {
		return err
	}
	link := fmt.Sprintf("link add name %[1]s type veth peer name eth0 netns %[2]s\nlink set %[1]s master hub up\n", h.Name, h.namespace)
	if err := command(link, "ip", "-batch", "-"); err != nil {
		return err
	}
	return command("link set lo up\naddress add "+h.ip+"/24 dev eth0\nlink set eth0 up\n", "nsenter", "--net="+h.namespace, "ip", "-batch", "-")
}

// dropping returns a rule that drops that share of the packets from some hosts to others.
func dropping(percent int, from, to []*host) string {
	set := func(hosts []*host) string {
		var ips []string
		for _, h := range hosts {
			ips = append(ips, h.ip)
		}
		return "{ " + strings.Join(ips, ", ") + " }"
	}
	rule := "ip saddr " + set(from) + " ip daddr " + set(to)
	if percent < 100 {
		rule += fmt.Sprintf(" numgen random mod 100 < %d", percent)
	}
	return rule + " drop"
}

// filter applies rules to what the bridge passes between hosts. The suite's own
// traffic does not pass there, so clients always reach every host.
func filter(table string, rules ...string) (lift func() error, err error) {
	err = command(fmt.Sprintf("table bridge %s {\nchain links {\ntype filter hook forward priority 0;\n%s\n}\n}\n", table, strings.Join(rules, "\n")), "nft", "-f", "-")
	return func() error { return command("", "nft", "delete", "table", "bridge", table) }, err
}
