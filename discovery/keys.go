package discovery

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/memberlist"
)

// SetKeys replaces Config.Key and Config.OtherKeys. To change the key without a
// break, first have every node accept the new one, then use it, and then drop the old.
func (c *Cluster) SetKeys(key []byte, others [][]byte) error {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	if err := install(c.keyring, key, others); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.targets {
		if errors.Is(t.err, errWrongKey) {
			t.due, t.delay = time.Time{}, 0
		}
	}
	c.wakeJoiner.raise()
	return nil
}

func install(ring *memberlist.Keyring, key []byte, others [][]byte) error {
	wanted := append([][]byte{key}, others...)
	for _, k := range wanted {
		if len(k) != 32 {
			return fmt.Errorf("the gossip key has %d bytes rather than 32", len(k))
		}
	}
	var err error
	for _, k := range wanted {
		err = errors.Join(err, ring.AddKey(bytes.Clone(k)))
	}
	stale := func(held []byte) bool {
		return !slices.ContainsFunc(wanted, func(k []byte) bool { return bytes.Equal(k, held) })
	}
	// memberlist removes any key but the last by shifting a slice that its readers
	// share. So the ring is turned until a stale key is last.
	err = errors.Join(err, ring.UseKey(bytes.Clone(key)))
	for held := ring.GetKeys(); err == nil && slices.ContainsFunc(held, stale); held = ring.GetKeys() {
		if last := held[len(held)-1]; stale(last) {
			err = ring.RemoveKey(last)
		} else {
			err = ring.UseKey(last)
		}
	}
	return errors.Join(err, ring.UseKey(bytes.Clone(key)))
}
