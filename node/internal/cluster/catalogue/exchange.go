package catalogue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/internal/proto/cataloguev1"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
)

// maxSilence ends an exchange that makes no progress. There is no limit on the
// whole, which a large catalogue on a slow link might never meet.
const maxSilence = 15 * time.Second

var errSilent = fmt.Errorf("the peer was silent for %s", maxSilence)

// exchange is the calling side of one conversation with a peer.
type exchange struct {
	catalogue *Catalogue
	client    cataloguev1.CatalogueServiceClient
	silence   *time.Timer
}

func (c *Catalogue) talk(ctx context.Context, peer grpc.ClientConnInterface, converse func(context.Context, exchange) error) error {
	if peer == nil {
		return peers.ErrLeft
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(maxSilence, func() { cancel(errSilent) })
	defer silence.Stop()
	if err := converse(ctx, exchange{c, cataloguev1.NewCatalogueServiceClient(peer), silence}); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// sync leaves both nodes with the better entry for each key that either had.
func (x exchange) sync(ctx context.Context) error {
	index, equal, err := x.index(ctx)
	if err != nil || equal {
		return err
	}
	pull, push := x.catalogue.diff(index)
	// An entry that one side refuses must not stop the others, in either direction.
	for keys := range slices.Chunk(pull, keysPerMessage) {
		err = cmp.Or(err, x.pull(ctx, keys))
	}
	return cmp.Or(err, x.push(ctx, x.catalogue.lookup(push)))
}

func (x exchange) index(ctx context.Context) (index map[string]version, equal bool, err error) {
	stream, err := x.client.Index(ctx, &cataloguev1.IndexRequest{Digest: x.catalogue.Digest()})
	if err != nil {
		return nil, false, err
	}
	index = make(map[string]version)
	for listed := 0; listed <= 2*maxEntries; {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return index, equal, nil
		} else if err != nil {
			return nil, false, err
		}
		x.silence.Reset(maxSilence)
		equal = message.GetEqual()
		listed += len(message.GetVersions())
		for _, v := range message.GetVersions() {
			if len(v.GetKey()) > maxKey || len(v.GetStamp().GetNode()) > maxNodeID {
				return nil, false, fmt.Errorf("the peer lists the entry %.80q with too long a key or node ID", v.GetKey())
			}
			index[v.GetKey()] = version{stampFromWire(v.GetStamp()), v.GetSum()}
		}
	}
	return nil, false, fmt.Errorf("the peer lists more than %d entries", 2*maxEntries)
}

func (x exchange) pull(ctx context.Context, keys []string) error {
	stream, err := x.client.Pull(ctx, &cataloguev1.PullRequest{Keys: keys})
	if err != nil {
		return err
	}
	return x.catalogue.receiveEntries(func() ([]byte, error) {
		x.silence.Reset(maxSilence)
		message, err := stream.Recv()
		return message.GetData(), err
	})
}

func (x exchange) push(ctx context.Context, entries []Entry) error {
	if len(entries) == 0 {
		return nil
	}
	stream, err := x.client.Push(ctx)
	if err != nil {
		return err
	}
	err = sendEntries(entries, func(data []byte) error {
		x.silence.Reset(maxSilence)
		return stream.Send(&cataloguev1.PushRequest{Data: data})
	})
	// Send says only io.EOF when the peer has ended the call; the reply says why.
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	_, reply := stream.CloseAndRecv()
	return cmp.Or(reply, err)
}
