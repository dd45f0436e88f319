package discovery

import (
	"net"
	"testing"

	"github.com/hashicorp/memberlist"
)

func FuzzMetadata(f *testing.F) {
	whole := encodeMetadata(Member{Name: "n0", Alias: "a", RPCAddr: "127.0.0.1:7947", GatewayAddr: "[::1]:8080", Digest: 7, Draining: true}, true)
	for _, seed := range [][]byte{nil, whole, whole[:len(whole)-1], {metadataVersion + 1}} {
		f.Add("id@1", seed)
	}
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		node := &memberlist.Node{Name: name, Addr: net.IPv4(127, 0, 0, 1), Port: 7946, Meta: data}
		m, leaving, err := decodeNode(node)
		if err != nil {
			return
		}
		node.Meta = encodeMetadata(m, leaving)
		if again, left, err := decodeNode(node); err != nil || again != m || left != leaving || len(node.Meta) > memberlist.MetaMaxSize {
			t.Fatalf("%+v comes back from %d bytes as %+v, %v", m, len(node.Meta), again, err)
		}
	})
}
