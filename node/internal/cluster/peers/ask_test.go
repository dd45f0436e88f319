package peers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/dunlin-faas/dunlin/discovery"
)

// crowd is members without connections. The one with ID "0" has left.
type crowd int

func (c crowd) Members() (members []discovery.Member) {
	for i := range int(c) {
		members = append(members, discovery.Member{ID: strconv.Itoa(i), Name: "n" + strconv.Itoa(i)})
	}
	return members
}

func (crowd) Conn(id string) grpc.ClientConnInterface {
	if id == "0" {
		return nil
	}
	return Node{}
}

func TestEachNodeGetsItsTurnAndItsWholeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes, began := crowd(maxAsking+2), time.Now()
		answers := AskEach(t.Context(), nodes, nodes.Members(), time.Second, func(ctx context.Context, node Node) (string, error) {
			<-ctx.Done()
			if node.ID == "2" {
				return "", ctx.Err()
			}
			return fmt.Sprint(node.ID, " at ", time.Since(began)), nil
		})
		if first, last := answers[maxAsking].Value, answers[maxAsking+1].Value; first != "64 at 1s" || last != "65 at 2s" {
			t.Errorf("the last two answered %q and %q", first, last)
		}
		if silent := Silent(answers); !slices.Equal(silent, []string{"n0", "n2"}) || !errors.Is(answers[0].Err, ErrLeft) {
			t.Errorf("%v were silent, the first with %v", silent, answers[0].Err)
		}
	})
}
