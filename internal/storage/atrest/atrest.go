// Package atrest encrypts what a node stores for its users, as records or as files
// that stream.
//
// Its keys come from the wrapping keys that protect secrets. What is written names
// the cluster key in use, and so opens wherever a secret of that time would: while the
// key is accepted, and afterwards through the former keys that the catalogue keeps.
// Nothing is rewritten at a rotation.
//
// The cipher is XChaCha20-Poly1305, whose random nonces are long enough for any number
// of records, and which is fast without AES instructions. Each record or file is bound
// to a label that says what it is, so that none passes for another.
package atrest

import (
	"bytes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"

	"github.com/secure-io/sio-go"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
)

// A header is the format, the cluster key's fingerprint, and a checksum of both, which
// tells damage from a key that is missing. A nonce and the ciphertext follow it.
const (
	format          = 1
	fingerprintSize = 12
	headerSize      = 1 + fingerprintSize + crc32.Size
	// sio counts a file's fragments in the rest of the nonce.
	fileNonceSize = chacha20poly1305.NonceSizeX - 4

	// Overhead is how much longer a record is than its content.
	Overhead = headerSize + chacha20poly1305.NonceSizeX + chacha20poly1305.Overhead
)

// ErrNoKey means that the data is sound, but its cluster key is not to be had. That
// may pass: a node that was away during a rotation gets the former key from its peers.
var ErrNoKey = errors.New("encrypted under a cluster key that this node lacks")

var errDamaged = fmt.Errorf("the stored data is %w: it fails its checksum", datadir.ErrDamaged)

// Cipher follows a cluster key through its rotations. It is safe for concurrent use.
type Cipher struct {
	key clusterkey.Key

	mu sync.Mutex
	// header is that of inUse.
	inUse  clusterkey.Key
	header []byte
	// known has each key that has been used, by header.
	known map[string]cipher.AEAD
}

// New returns a cipher for the key, which may follow a ring.
func New(key clusterkey.Key) *Cipher { return &Cipher{key: key, known: map[string]cipher.AEAD{}} }

// Seal returns a record with that content.
func (c *Cipher) Seal(label string, content []byte) []byte {
	header, aead := c.current()
	record := append(make([]byte, 0, Overhead+len(content)), header...)[:headerSize+aead.NonceSize()]
	rand.Read(record[headerSize:])
	return aead.Seal(record, record[headerSize:], content, []byte(label))
}

// Open returns a copy of a record's content. It fails with [ErrNoKey],
// [datadir.ErrDamaged] or [datadir.ErrNewerVersion].
func (c *Cipher) Open(label string, record []byte) ([]byte, error) {
	if len(record) < Overhead {
		return nil, errDamaged
	}
	aead, err := c.find(record[:headerSize])
	if err != nil {
		return nil, err
	}
	rest := record[headerSize:]
	content, err := aead.Open(nil, rest[:aead.NonceSize()], rest[aead.NonceSize():], []byte(label))
	if err != nil {
		return nil, errDamaged
	}
	return content, nil
}

// NewWriter encrypts a file as it is written to w. Close writes its end, without which
// it counts as damaged, and leaves w open.
func (c *Cipher) NewWriter(label string, w io.Writer) (io.WriteCloser, error) {
	header, aead := c.current()
	start := append(bytes.Clone(header), make([]byte, fileNonceSize)...)
	rand.Read(start[headerSize:])
	if _, err := w.Write(start); err != nil {
		return nil, err
	}
	return sio.NewStream(aead, sio.BufSize).EncryptWriter(struct{ io.Writer }{w}, start[headerSize:], []byte(label)), nil
}

// NewReader reads any stretch of what NewWriter wrote, and hands out no byte that it
// has not checked. It fails as Open does.
func (c *Cipher) NewReader(label string, r io.ReaderAt) (io.ReaderAt, error) {
	start := make([]byte, headerSize+fileNonceSize)
	if _, err := r.ReadAt(start, 0); errors.Is(err, io.EOF) {
		return nil, errDamaged
	} else if err != nil {
		return nil, err
	}
	aead, err := c.find(start[:headerSize])
	if err != nil {
		return nil, err
	}
	rest := io.NewSectionReader(r, int64(len(start)), 1<<62)
	return reader{sio.NewStream(aead, sio.BufSize).DecryptReaderAt(rest, start[headerSize:], []byte(label))}, nil
}

type reader struct{ io.ReaderAt }

func (r reader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.ReaderAt.ReadAt(p, offset)
	if errors.Is(err, sio.NotAuthentic) {
		err = errDamaged
	}
	return n, err
}

func (c *Cipher) current() ([]byte, cipher.AEAD) {
	key := c.key.Accepted()[0]
	c.mu.Lock()
	defer c.mu.Unlock()
	if key != c.inUse {
		header := append([]byte{format}, key.Fingerprint()...)
		c.inUse, c.header = key, binary.BigEndian.AppendUint32(header, crc32.ChecksumIEEE(header))
		c.known[string(c.header)] = derive(key.WrappingKey())
	}
	return c.header, c.known[string(c.header)]
}

func (c *Cipher) find(header []byte) (cipher.AEAD, error) {
	c.mu.Lock()
	aead := c.known[string(header)]
	c.mu.Unlock()
	switch {
	case aead != nil:
		return aead, nil
	case binary.BigEndian.Uint32(header[1+fingerprintSize:]) != crc32.ChecksumIEEE(header[:1+fingerprintSize]):
		return nil, errDamaged
	case header[0] != format:
		return nil, fmt.Errorf("the stored data was %w; upgrade this node", datadir.ErrNewerVersion)
	}
	fingerprint := string(header[1 : 1+fingerprintSize])
	wrapping := c.key.WrappingKeyOf(fingerprint)
	if wrapping == nil {
		return nil, fmt.Errorf("the stored data is %w, with the fingerprint %q; unless a peer has it, add that key to cluster_key_file for a moment",
			ErrNoKey, fingerprint)
	}
	aead = derive(wrapping)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known[string(header)] = aead
	return aead, nil
}

// derive could fail only for a length that is never asked for.
func derive(wrapping []byte) cipher.AEAD {
	key, _ := hkdf.Key(sha256.New, wrapping, nil, "dunlin v1 stored data", chacha20poly1305.KeySize)
	aead, _ := chacha20poly1305.NewX(key)
	return aead
}
