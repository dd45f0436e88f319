package initproc

import (
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// A server shares the machine's network, so its port is guarded at its socket, which
// leaves no rule behind. A connection must prove that it has the sandbox's key, in one
// of two ways:
//
//   - Its first packet carries the key, in a record-route option that is full, and a socket
//     filter looks for that. It costs nothing afterwards, but only root may send options
//     over IPv6, and on recent kernels only root may filter a TCP socket.
//   - Otherwise every packet is signed with TCP MD5, which a Raspberry Pi's kernel lacks.

// Present makes a TCP socket's next connection, to an address on loopback, prove the key.
func (p *Plan) Present(socket int, to []byte) error {
	if p.Signed || len(to) == 16 {
		return p.sign(socket, len(to) == 16)
	}
	const noOperation, recordRoute, size = 1, 7, 3 + byte(len(Key{}))
	return unix.SetsockoptString(socket, unix.IPPROTO_IP, unix.IP_OPTIONS, string(append([]byte{noOperation, recordRoute, size, size + 1}, p.Key[:]...)))
}

// sign applies to all of a socket's IPv6 peers, or to all of its IPv4 ones.
func (p *Plan) sign(socket int, ipv6 bool) error {
	family, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	if err != nil {
		return err
	}
	signature := unix.TCPMD5Sig{Flags: unix.TCP_MD5SIG_FLAG_PREFIX, Keylen: uint16(len(p.Key))}
	if signature.Addr.Family = uint16(family); family == unix.AF_INET6 && !ipv6 {
		address := (*unix.RawSockaddrInet6)(unsafe.Pointer(&signature.Addr))
		address.Addr[10], address.Addr[11] = 0xff, 0xff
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
	if p.Signed = p.filter(socket, false) != nil; p.Signed && p.sign(socket, false) != nil {
		return errors.New("the kernel has no TCP MD5, and guarding a port without it takes CAP_NET_ADMIN")
	}
	return nil
}

// guard is for a TCP socket that is about to listen at port.
func (p *Plan) guard(socket, port int, ipv6 bool) error {
	own := p.Port != 0 && port == int(p.Port)
	switch {
	case !p.Signed:
		return p.filter(socket, own && ipv6 && p.sign(socket, true) == nil)
	case !own:
		return nil // Without the key, it takes no connection that is signed.
	case ipv6:
		return errors.Join(p.sign(socket, true), p.sign(socket, false))
	}
	return p.sign(socket, false)
}

// filter lets IPv6 through to the sandbox's port only if the socket wants it signed. At any
// other port it drops what carries a key, so that it cannot take the calls of another.
func (p *Plan) filter(socket int, signed bool) error {
	const (
		ipHeader      = 1<<32 - 0x100000 // SKF_NET_OFF; other offsets are in the TCP header
		syn, ack      = 0x02, 0x10
		plain, keyed  = 0x45, 0x4a // IPv4, with headers of 20 and 40 bytes
		version, ipv6 = 0xf0, 0x60
		keyAt         = ipHeader + 24
	)
	take, drop := bpf.RetConstant{Val: 1<<32 - 1}, bpf.RetConstant{}
	first := bpf.LoadAbsolute{Off: ipHeader, Size: 1}
	overIPv6 := func(verdict bpf.Instruction) program {
		return append(program{first, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: version}}, when(ipv6, verdict)...)
	}
	own := overIPv6(drop)
	if signed {
		own = overIPv6(take)
	}
	own = slices.Concat(own, program{first}, unless(keyed, drop))
	for i := uint32(0); i < uint32(len(p.Key)); i += 4 {
		own = slices.Concat(own, program{bpf.LoadAbsolute{Off: keyAt + i, Size: 4}}, unless(binary.BigEndian.Uint32(p.Key[i:]), drop))
	}
	filter, err := assemble(slices.Concat(
		program{bpf.LoadAbsolute{Off: 13, Size: 1}, bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: syn | ack}}, unless(syn, take),
		program{bpf.LoadAbsolute{Off: 2, Size: 2}}, when(uint32(p.Port), append(own, take)...),
		overIPv6(take), program{first}, when(plain, take), program{drop},
	))
	if err != nil {
		return err
	}
	return unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, filter)
}
