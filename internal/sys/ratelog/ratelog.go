// Package ratelog keeps a fault that repeats from flooding the log.
package ratelog

import (
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Logger returns a logger that writes each message so many times in a period at most.
// It is made on first use: its counters take 448 KiB, and most nodes never need them.
func Logger(log *zap.Logger, times int, period time.Duration) func() *zap.Logger {
	return sync.OnceValue(func() *zap.Logger {
		return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
			return zapcore.NewSamplerWithOptions(core, period, times, 0)
		}))
	})
}
