package discovery

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/memberlist"
)

// Member is a live node. Its text has been checked to be printable, and its
// addresses to be host:port.
type Member struct {
	ID          string
	Name        string
	GossipAddr  string
	RPCAddr     string
	GatewayAddr string // may be empty
	// Digest stands for state too large to gossip. When it changes, fetch that
	// state from the member.
	Digest uint64
	// Draining means that the member wants no new work.
	Draining bool
	// Alias is a second name, which the member can change while it runs.
	Alias string
}

// Departure is how a member went.
type Departure int

const (
	// Left means that the member announced it.
	Left Departure = iota + 1
	// Died means that the member stopped answering.
	Died
)

// String returns "left" or "died".
func (d Departure) String() string {
	if d == Left {
		return "left"
	}
	return "died"
}

// Metadata is a version byte, a flag byte, the digest in 8 bytes, and then the
// name, RPC address and gateway address, each after a length byte: at most 397
// of the 512 bytes that memberlist allows. An alias follows likewise, if its flag
// is set. Unknown flags and trailing bytes are ignored, so additions need no new
// version.
const (
	metadataVersion = 1
	metadataHeader  = 10
	maxText         = 128
	maxID           = 64
	maxAlias        = 64

	flagDraining = 1 << 0
	flagLeaving  = 1 << 1
	flagAlias    = 1 << 2
)

var (
	idForm   = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)
	hostForm = regexp.MustCompile(`^[A-Za-z0-9._:%-]+$`)

	errShortMetadata = errors.New("its metadata is cut short")
)

func validID(id string) bool { return len(id) <= maxID && idForm.MatchString(id) }

// instanceName names one run of a node. To memberlist a restarted node is thus
// a newcomer, free of its rules on changed addresses and old incarnation
// numbers. The names of one ID sort by start time.
func instanceName(id string, started time.Time) string {
	return fmt.Sprintf("%s@%016x%04x", id, uint64(started.UnixNano()), rand.N(1<<16))
}

func (m Member) validate() error {
	if err := errors.Join(checkName(m.Name, maxText), checkName(m.Alias, maxAlias)); err != nil {
		return err
	}
	if len(m.RPCAddr) > maxText || !dialable(m.RPCAddr) {
		return fmt.Errorf("the RPC address %.80q is not a host:port that peers can dial", m.RPCAddr)
	}
	if len(m.GatewayAddr) > maxText || m.GatewayAddr != "" && !dialable(m.GatewayAddr) {
		return fmt.Errorf("the gateway address %.80q is not a host:port that peers can dial", m.GatewayAddr)
	}
	return nil
}

func checkName(name string, limit int) error {
	if len(name) > limit || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("the name %.80q is not printable text of at most %d bytes", name, limit)
	}
	return nil
}

func dialable(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0 && hostForm.MatchString(host)
}

func encodeMetadata(m Member, leaving bool) []byte {
	var flags byte
	if m.Draining {
		flags |= flagDraining
	}
	if leaving {
		flags |= flagLeaving
	}
	texts := []string{m.Name, m.RPCAddr, m.GatewayAddr}
	if m.Alias != "" {
		flags, texts = flags|flagAlias, append(texts, m.Alias)
	}
	data := binary.BigEndian.AppendUint64([]byte{metadataVersion, flags}, m.Digest)
	for _, text := range texts {
		data = append(append(data, byte(len(text))), text...)
	}
	return data
}

func decodeNode(node *memberlist.Node) (m Member, leaving bool, err error) {
	id, _, ok := strings.Cut(node.Name, "@")
	data := node.Meta
	switch {
	case !ok || !validID(id) || len(node.Name) > maxText:
		return m, false, errors.New("its ID is not valid")
	case node.Addr.To16() == nil || node.Port == 0:
		return m, false, errors.New("its gossip address is not valid")
	case len(data) > 0 && data[0] != metadataVersion:
		return m, false, fmt.Errorf("its metadata has version %d and this node reads version %d; upgrade the older node", data[0], metadataVersion)
	case len(data) < metadataHeader:
		return m, false, errShortMetadata
	}
	m = Member{ID: id, GossipAddr: node.Address(), Digest: binary.BigEndian.Uint64(data[2:]), Draining: data[1]&flagDraining != 0}
	rest := data[metadataHeader:]
	texts := []*string{&m.Name, &m.RPCAddr, &m.GatewayAddr}
	if data[1]&flagAlias != 0 {
		texts = append(texts, &m.Alias)
	}
	for _, text := range texts {
		if len(rest) == 0 || len(rest) <= int(rest[0]) {
			return m, false, errShortMetadata
		}
		end := 1 + int(rest[0])
		*text, rest = string(rest[1:end]), rest[end:]
	}
	return m, data[1]&flagLeaving != 0, m.validate()
}
