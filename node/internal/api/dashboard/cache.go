package dashboard

import (
	"context"
	"encoding/json"
	"sync"
	"time"
)

// gatherTimeout bounds the making of one answer.
const gatherTimeout = 8 * time.Second

// cache shares one answer, or one failure, among all the pages that ask for it.
type cache struct {
	age time.Duration
	// gather never runs twice at once.
	gather func(context.Context) (any, error)

	mu           sync.Mutex
	began, ended time.Time
	body         []byte
	err          error
}

func (c *cache) get(asked time.Time) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Whoever has waited for a slow answer takes it, however long ago it was begun.
	if asked.Sub(c.began) < c.age || asked.Before(c.ended) {
		return c.body, c.err
	}
	// It is for every page, so it does not end with the request of one.
	ctx, cancel := context.WithTimeout(context.Background(), gatherTimeout)
	defer cancel()
	var value any
	if value, c.err = c.gather(ctx); c.err == nil {
		c.body, c.err = json.Marshal(value)
	}
	c.began, c.ended = asked, time.Now()
	return c.body, c.err
}
