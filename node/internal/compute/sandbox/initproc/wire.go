// Package initproc is the first process of a sandbox, which is the node's own binary
// run again. It arranges the mounts, starts the function's processes when asked, reports
// their ends and guards their ports. When it exits, the kernel kills all the rest.
//
// It takes over while packages are being initialised, so that any program which holds a
// node can be one. Packages are initialised in the order of their names, once their
// imports are: importing net, path/filepath or os/signal here would put it after
// hundreds of others, and add milliseconds to each start.
package initproc

import (
	"encoding/binary"
	"strconv"
)

// Name is the process's only argument, by which it knows what it is.
const Name = "dunlin-sandbox"

// ContainerTTL is the time to live of a container's packets, which tells them from the machine's own.
const ContainerTTL = 63

// Access says what a sandbox has at a path.
type Access byte

// Empty folders share the sandbox's one file system in memory.
const (
	Empty    Access = 'e' // a folder of the sandbox's own, or for a file an empty one
	Temp     Access = 't' // the same, with the mode of /tmp
	ReadOnly Access = 'r' // what the machine has there
	Writable Access = 'w'
)

// Mount is one change to the machine's files, as a sandbox sees them.
type Mount struct {
	Path   string
	Access Access
}

// Key opens a sandbox's ports.
type Key [16]byte

// Plan is the first message to the process.
type Plan struct {
	// UID and GID are those of the function's processes.
	UID, GID int
	// Space bounds the empty folders together, in bytes.
	Space int64
	// Processes is RLIMIT_NPROC, or 0 to leave that.
	Processes int
	// Port is its server's, or 0.
	Port uint16
	// Key is what a connection to any of its ports must have.
	Key Key
	// Signed says how one shows it. The process chooses, and answers with that.
	Signed bool
	// FirstPort is the lowest port that instances are given.
	FirstPort uint16
	// Bridge, if set, names the interface of containers that it must not reach.
	Bridge string
	// Groups are the supplementary ones, if UID is not the node's.
	Groups []uint32
	// Mounts are made in this order.
	Mounts []Mount
}

// Encode returns the message.
func (p Plan) Encode() []byte {
	numbers := []int64{int64(p.UID), int64(p.GID), p.Space, int64(p.Processes), int64(p.Port), int64(p.FirstPort)}
	for _, group := range p.Groups {
		numbers = append(numbers, int64(group))
	}
	var header []byte
	for _, n := range numbers {
		header = binary.NativeEndian.AppendUint64(header, uint64(n))
	}
	fields := []string{string(header), string(p.Key[:]), p.Bridge}
	for _, m := range p.Mounts {
		fields = append(fields, string(m.Access)+m.Path)
	}
	return encode(fields)
}

func decodePlan(fields []string) (p Plan) {
	number := func(i int) int64 { return int64(binary.NativeEndian.Uint64([]byte(fields[0][8*i:]))) }
	p.UID, p.GID, p.Space, p.Processes = int(number(0)), int(number(1)), number(2), int(number(3))
	p.Port, p.FirstPort = uint16(number(4)), uint16(number(5))
	for i := 6; i < len(fields[0])/8; i++ {
		p.Groups = append(p.Groups, uint32(number(i)))
	}
	copy(p.Key[:], fields[1])
	p.Bridge = fields[2]
	for _, field := range fields[3:] {
		p.Mounts = append(p.Mounts, Mount{field[1:], Access(field[0])})
	}
	return p
}

// Command is each later message. The process's files come with it.
type Command struct {
	Path, Dir string
	Args, Env []string
	// InCgroup says that the last file is a cgroup to start in.
	InCgroup bool
}

// Encode returns the message.
func (c Command) Encode() []byte {
	fields := []string{c.Path, c.Dir, strconv.FormatBool(c.InCgroup), strconv.Itoa(len(c.Args))}
	return encode(append(append(fields, c.Args...), c.Env...))
}

func decodeCommand(fields []string) Command {
	args, _ := strconv.Atoi(fields[3]) // Only Encode writes it.
	return Command{fields[0], fields[1], fields[4 : 4+args], fields[4+args:], fields[2] == "true"}
}

// encode puts a length before the whole, and before each field. JSON would not do,
// since paths and headers need not be UTF-8.
func encode(fields []string) []byte {
	message := make([]byte, 4)
	for _, field := range fields {
		message = append(binary.NativeEndian.AppendUint32(message, uint32(len(field))), field...)
	}
	binary.NativeEndian.PutUint32(message, uint32(len(message)-4))
	return message
}

func decode(body []byte) (fields []string) {
	for len(body) > 0 {
		end := 4 + binary.NativeEndian.Uint32(body)
		fields, body = append(fields, string(body[4:end])), body[end:]
	}
	return fields
}

// EventKind says what an Event's Value is.
type EventKind uint32

const (
	// Ready answers the Plan, with 1 for Signed. A process that cannot follow it says why on stderr, and exits.
	Ready EventKind = iota
	// Started answers a Command. Its credentials give the ID by which the node knows the process.
	Started
	// Refused answers a Command with an errno.
	Refused
	// Exited has a wait status.
	Exited
)

// Event is a message to the node, in the machine's byte order.
type Event struct {
	Kind EventKind
	// PID is as the sandbox sees it.
	PID   int32
	Value uint32
	// CPU is in nanoseconds.
	CPU int64
}
