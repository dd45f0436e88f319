package discovery

import (
	"maps"
	"net/netip"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
)

// memberlist reports these two events only as text. Tests with real members
// fail if its wording changes.
const (
	undecryptable = "no installed keys could decrypt"
	strayPing     = "Got ping for unexpected node '"
)

const (
	keyFix = "give every node the same cluster_key_file"

	warningInterval = time.Minute
	maxWarnings     = 64 // distinct ones in an interval
)

// warnings logs a message about an address at most once an interval. Anyone who
// can reach the gossip port can cause one, so the total is bounded too.
type warnings struct {
	log  *zap.Logger
	mu   sync.Mutex
	last map[string]time.Time
}

func (w *warnings) warn(message, address string, fields ...zap.Field) {
	now, key := time.Now(), message+address
	w.mu.Lock()
	maps.DeleteFunc(w.last, func(_ string, at time.Time) bool { return now.Sub(at) >= warningInterval })
	_, repeated := w.last[key]
	allowed := !repeated && len(w.last) < maxWarnings
	if allowed {
		w.last[key] = now
	}
	w.mu.Unlock()
	if allowed {
		w.log.Warn(message, append(fields, zap.String("address", address))...)
	}
}

// libraryLog takes memberlist's log lines. They are debug detail: what an
// operator can act on is reported in this package's own words.
type libraryLog struct{ c *Cluster }

func (l libraryLog) Write(p []byte) (int, error) {
	line := strings.TrimSpace(string(p))
	l.c.log.Debug("memberlist", zap.String("detail", line))
	_, sender, _ := strings.Cut(line, " from=")
	from, _ := netip.ParseAddrPort(sender)
	switch {
	case !from.IsValid():
	case strings.Contains(line, undecryptable):
		// Without the port, which differs for each connection.
		l.c.warnings.warn("refused gossip from a node whose cluster key differs; "+keyFix, from.Addr().String())
	case strings.Contains(line, strayPing+l.c.config.ID+"@"):
		l.c.greet(from.String())
	}
	return len(p), nil
}

// greet joins a peer that is still pinging an earlier run of this node. A node
// that restarts with nobody to call would otherwise wait to be declared dead.
func (c *Cluster) greet(address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if address != c.self.GossipAddr && c.targets[address] == nil && len(c.livePeers()) == 0 {
		c.lose(address, "")
	}
}
