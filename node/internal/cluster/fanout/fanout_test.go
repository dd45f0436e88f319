package fanout

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachFillsItsLimitAndNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, ended := time.Now(), make([]time.Duration, 4)
		Each([]time.Duration{5, 1, 1, 4}, 2, func(i int, length time.Duration) {
			time.Sleep(length)
			ended[i] = time.Since(began)
		})
		if !slices.Equal(ended, []time.Duration{5, 1, 2, 6}) {
			t.Errorf("the items ended at %v", ended)
		}
	})
}
