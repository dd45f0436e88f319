package catalogue

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
)

// MaxSecret is the largest secret, in bytes.
const MaxSecret = 1 << 20

// A sealed secret is its format, the fingerprint of the cluster key, a data key
// of its own encrypted under that, and the secret encrypted under the data key.
// Both layers are AES-256-GCM, and are bound to the format and the secret's name.
const (
	secretFormat    = 1
	fingerprintSize = 12
	dataKeySize     = 32
	gcmOverhead     = 12 + 16 // nonce and tag

	wrappedAt = 1 + fingerprintSize
	bodyAt    = wrappedAt + dataKeySize + gcmOverhead
)

// errOtherKey means that a secret was sealed under a cluster key not among
// those given.
var errOtherKey = errors.New("sealed under another cluster key")

// SealSecret returns the value to store for a secret.
func SealSecret(name string, plaintext []byte, key clusterkey.Key) ([]byte, error) {
	if len(plaintext) > MaxSecret {
		return nil, fmt.Errorf("the secret %.80q has %d bytes; keep it within %d MiB", name, len(plaintext), MaxSecret>>20)
	}
	dataKey := make([]byte, dataKeySize)
	rand.Read(dataKey)
	defer clear(dataKey)
	return gcm(dataKey).Seal(wrap(name, dataKey, key), nil, plaintext, binding(name)), nil
}

// OpenSecret returns the plaintext of a secret sealed under any of the keys.
func OpenSecret(name string, sealed []byte, keys ...clusterkey.Key) ([]byte, error) {
	dataKey, err := unwrap(name, sealed, keys)
	if err != nil {
		return nil, err
	}
	return openBody(name, sealed, dataKey)
}

func openBody(name string, sealed, dataKey []byte) ([]byte, error) {
	defer clear(dataKey)
	plaintext, err := gcm(dataKey).Open(nil, nil, sealed[bodyAt:], binding(name))
	if err != nil {
		return nil, damagedSecret(name)
	}
	return plaintext, nil
}

func wrap(name string, dataKey []byte, key clusterkey.Key) []byte {
	key = key.Accepted()[0] // It must not change between the next two lines.
	head := append([]byte{secretFormat}, key.Fingerprint()...)
	return gcm(key.WrappingKey()).Seal(head, nil, dataKey, binding(name))
}

func unwrap(name string, sealed []byte, keys []clusterkey.Key) ([]byte, error) {
	if len(sealed) > 0 && sealed[0] > secretFormat {
		return nil, fmt.Errorf("the secret %.80q is in format %d, and this release reads format %d; upgrade this node", name, sealed[0], secretFormat)
	}
	if len(sealed) < bodyAt+gcmOverhead || sealed[0] != secretFormat {
		return nil, damagedSecret(name)
	}
	fingerprint := string(sealed[1:wrappedAt])
	for _, key := range keys {
		if wrapping := key.WrappingKeyOf(fingerprint); wrapping != nil {
			return unwrapWith(name, sealed, wrapping)
		}
	}
	return nil, fmt.Errorf("the secret %.80q was %w, with the fingerprint %q; set it again, or add that key to cluster_key_file for a moment",
		name, errOtherKey, fingerprint)
}

func unwrapWith(name string, sealed, wrapping []byte) ([]byte, error) {
	dataKey, err := gcm(wrapping).Open(nil, nil, sealed[wrappedAt:bodyAt], binding(name))
	if err != nil {
		return nil, damagedSecret(name)
	}
	return dataKey, nil
}

// SealedUnder returns the fingerprint of a secret's cluster key, or "" if it is
// too damaged to say.
func SealedUnder(sealed []byte) string {
	if len(sealed) < bodyAt+gcmOverhead || sealed[0] != secretFormat {
		return ""
	}
	return string(sealed[1:wrappedAt])
}

func damagedSecret(name string) error {
	return fmt.Errorf("the secret %.80q is damaged, or was sealed under another name; set it again", name)
}

func binding(name string) []byte { return append([]byte{secretFormat}, name...) }

// gcm panics only for a key of the wrong size, which no input can bring about.
func gcm(key []byte) cipher.AEAD {
	block, err := aes.NewCipher(key)
	if err != nil {
		panic("catalogue: " + err.Error())
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic("catalogue: " + err.Error())
	}
	return aead
}
