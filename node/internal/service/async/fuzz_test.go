package async

import (
	"bytes"
	"errors"
	"net/http"
	"reflect"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/dunlin-faas/dunlin/internal/proto/asyncv1"
	"github.com/dunlin-faas/dunlin/internal/storage/boltstore"
	"github.com/dunlin-faas/dunlin/internal/storage/datadir"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func FuzzStoredCall(f *testing.F) {
	whole := boltstore.Marshal(&asyncv1.Call{Id: "id", Tenant: "a/b", Function: "f", State: queued, Sequence: 7, RequestBytes: 9})
	for _, seed := range [][]byte{nil, whole, whole[:len(whole)-1], whole[1:], make([]byte, 4)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		var call, again asyncv1.Call
		if err := boltstore.Unmarshal(record, &call); err != nil && !errors.Is(err, datadir.ErrDamaged) {
			t.Fatalf("the error does not say that it is damaged: %v", err)
		}
		// The checksum stops most changes, so the bytes are also tried as what it covers.
		if proto.Unmarshal(record, &call) == nil {
			if err := boltstore.Unmarshal(boltstore.Marshal(&call), &again); err != nil || !proto.Equal(&call, &again) {
				t.Fatalf("%v comes back as %v, %v", &call, &again, err)
			}
		}
	})
}

func FuzzStoredRequest(f *testing.F) {
	f.Add([]byte("/a%2Fb?\xff"), "caf\xe9", []byte("\x00body"), uint(0))
	f.Add([]byte{}, "", []byte{}, uint(77))
	f.Fuzz(func(t *testing.T, target []byte, value string, body []byte, bit uint) {
		headers := http.Header{"A": {value, "second"}}
		record, read := boltstore.Marshal(&asyncv1.Request{Target: target, Headers: headersToWire(headers, storable), Body: body}), new(asyncv1.Request)
		must.Succeed(t, boltstore.Unmarshal(record, read))
		if !bytes.Equal(read.Target, target) || !bytes.Equal(read.Body, body) || !reflect.DeepEqual(headersFromWire(read.Headers), headers) {
			t.Fatalf("it comes back as %v", read)
		}
		record[bit/8%uint(len(record))] ^= 1 << (bit % 8)
		if err := boltstore.Unmarshal(record, read); !errors.Is(err, datadir.ErrDamaged) {
			t.Fatalf("a flipped bit gives %v", err)
		}
	})
}
