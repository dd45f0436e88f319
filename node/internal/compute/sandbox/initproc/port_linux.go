package initproc

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// A sandbox shares the machine's network, so each port is guarded at its socket, which
// leaves no rule behind. A connection must prove that it has the sandbox's key, in one
// of two ways:
//
//   - Its first packet carries the key, in a record-route option that is full, and a socket
//     filter looks for that. It costs nothing afterwards, but only root may send options
//     over IPv6, and on recent kernels only root may filter a TCP socket.
//   - Otherwise every packet is signed with TCP MD5, which a Raspberry Pi's kernel lacks.

// Present makes a TCP socket's next connection, to an address of this machine, prove the key.
func (p *Plan) Present(socket int, to []byte) error {
	if len(to) == 16 {
		return p.sign(socket, to, 0)
	}
	if err := unix.SetsockoptInt(socket, unix.IPPROTO_IP, unix.IP_TTL, ContainerTTL+1); err != nil {
		return err
	}
	if p.Signed {
		return p.sign(socket, to, 0)
	}
	const noOperation, recordRoute, size = 1, 7, 3 + byte(len(Key{}))
	return unix.SetsockoptString(socket, unix.IPPROTO_IP, unix.IP_OPTIONS, string(append([]byte{noOperation, recordRoute, size, size + 1}, p.Key[:]...)))
}

var anyIPv4, anyIPv6 = make([]byte, 4), make([]byte, 16)

// sign applies to the peers whose addresses share a prefix of this many bits with host.
func (p *Plan) sign(socket int, host []byte, prefix int) error {
	family, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	if err != nil {
		return err
	}
	signature := unix.TCPMD5Sig{Flags: unix.TCP_MD5SIG_FLAG_PREFIX, Prefixlen: uint8(prefix), Keylen: uint16(len(p.Key))}
	if signature.Addr.Family = uint16(family); family == unix.AF_INET {
		copy((*unix.RawSockaddrInet4)(unsafe.Pointer(&signature.Addr)).Addr[:], host)
	} else {
		mapped := &(*unix.RawSockaddrInet6)(unsafe.Pointer(&signature.Addr)).Addr
		mapped[10], mapped[11] = 0xff, 0xff
		copy(mapped[16-len(host):], host)
	}
	copy(signature.Key[:], p.Key[:])
	return unix.SetsockoptTCPMD5Sig(socket, unix.IPPROTO_TCP, unix.TCP_MD5SIG_EXT, &signature)
}

// chooseGuard sets Signed, by what this process may do.
func (p *Plan) chooseGuard() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	if p.Signed = p.filter(socket, false) != nil; p.Signed && p.sign(socket, anyIPv4, 0) != nil {
		return errors.New("the kernel has no TCP MD5, and guarding a port without it takes CAP_NET_ADMIN")
	}
	return nil
}

// guard is for a TCP socket that is about to listen.
func (p *Plan) guard(socket int, ipv6 bool) error {
	// A socket that it accepts can be connected again, elsewhere. That one then hears no container.
	if p.Bridge != "" {
		if err := unix.SetsockoptInt(socket, unix.IPPROTO_IP, unix.IP_MINTTL, ContainerTTL+1); err != nil {
			return err
		}
	}
	switch {
	case !p.Signed:
		return p.filter(socket, ipv6 && p.sign(socket, anyIPv6, 0) == nil)
	case ipv6:
		return errors.Join(p.sign(socket, anyIPv6, 0), p.sign(socket, anyIPv4, 0))
	}
	return p.sign(socket, anyIPv4, 0)
}

// What a socket filter sees of a packet. Other offsets are in the TCP header.
const (
	ipHeader                 = 1<<32 - 0x100000 // SKF_NET_OFF
	versionMask, versionIPv6 = 0xf0, 0x60
)

var (
	takePacket, dropPacket = bpf.RetConstant{Val: 1<<32 - 1}, bpf.RetConstant{}
	loadFirstByte          = bpf.LoadAbsolute{Off: ipHeader, Size: 1}
)

func overIPv6(verdict bpf.Instruction) program {
	return append(program{loadFirstByte, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: versionMask}}, when(versionIPv6, verdict)...)
}

func attach(socket int, parts ...program) error {
	filter, err := assemble(append(slices.Concat(parts...), takePacket))
	if err != nil {
		return err
	}
	return unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, filter)
}

// filter drops a first packet without the key. It lets IPv6 through only if the socket wants that signed.
func (p *Plan) filter(socket int, signed bool) error {
	const (
		syn, ack = 0x02, 0x10
		keyed    = 0x4a // IPv4, with a header of 40 bytes
		keyAt    = ipHeader + 24
	)
	ipv6 := overIPv6(dropPacket)
	if signed {
		ipv6 = overIPv6(takePacket)
	}
	parts := []program{
		{bpf.LoadAbsolute{Off: 13, Size: 1}, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: syn | ack}}, unless(syn, takePacket),
		ipv6, {loadFirstByte}, unless(keyed, dropPacket),
	}
	for i := uint32(0); i < uint32(len(p.Key)); i += 4 {
		parts = append(parts, program{bpf.LoadAbsolute{Off: keyAt + i, Size: 4}}, unless(binary.BigEndian.Uint32(p.Key[i:]), dropPacket))
	}
	return attach(socket, parts...)
}

// shunContainers leaves a new TCP socket unable to talk to the Bridge's subnet: it drops
// what comes from there, or signs what goes there, which no container takes. This is for a
// node that may not put a firewall in its containers.
func (p *Plan) shunContainers(socket int) error {
	var subnet [2][]byte
	for i, request := range []uint{unix.SIOCGIFADDR, unix.SIOCGIFNETMASK} {
		bridge, err := unix.NewIfreq(p.Bridge)
		if err == nil {
			err = ioctlOverIPv4(request, bridge)
		}
		if errors.Is(err, unix.ENODEV) {
			return errProceed
		} else if err != nil {
			return err
		}
		if subnet[i], err = bridge.Inet4Addr(); err != nil {
			return err
		}
	}
	address, mask := binary.BigEndian.Uint32(subnet[0]), binary.BigEndian.Uint32(subnet[1])
	if p.Signed {
		return p.sign(socket, subnet[0], bits.OnesCount32(mask))
	}
	const sourceAt = ipHeader + 12
	source := program{bpf.LoadAbsolute{Off: sourceAt, Size: 4}, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: mask}}
	return attach(socket, overIPv6(takePacket), source, when(address&mask, dropPacket))
}

func ioctlOverIPv4(request uint, value *unix.Ifreq) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	return unix.IoctlIfreq(socket, request, value)
}
