package cli

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"

	"github.com/dunlin-faas/dunlin/internal/sys/logqueue"
	"github.com/dunlin-faas/dunlin/internal/sys/reread"
)

// newLogger logs to standard error, and never waits for it. The format is console, json,
// or auto, which picks console for a terminal.
func newLogger(level, format string) (*zap.Logger, error) {
	threshold, err := zapcore.ParseLevel(level)
	if err != nil {
		return nil, fmt.Errorf("log level: %w; use debug, info, warn or error", err)
	}
	settings := zap.NewProductionEncoderConfig()
	settings.EncodeTime, settings.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(settings)
	if format == "console" || format != "json" && term.IsTerminal(int(os.Stderr.Fd())) {
		encoder = zapcore.NewConsoleEncoder(settings)
	}
	out := logqueue.New(os.Stderr, func(lines int) []byte {
		entry := zapcore.Entry{Level: zap.WarnLevel, Time: time.Now(), Message: "standard error was not read in time, so lines are missing here"}
		line, _ := encoder.EncodeEntry(entry, []zap.Field{zap.Int("lines", lines)}) // A number always encodes.
		return line.Bytes()
	})
	return zap.New(zapcore.NewCore(encoder, out, threshold)), nil
}

// actAsServer has SIGHUP reread files, and keeps a closed standard error from ending
// the process. The result writes out the last of the log.
func actAsServer(log *zap.Logger) (flush func()) {
	// Ignoring these signals would pass that on to functions.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	go func() {
		for range hangUps {
			reread.All()
			log.Info("SIGHUP: certificates and tokens are read again; other settings need a restart")
		}
	}()
	return func() { _ = log.Sync() } // The queue has no way to fail.
}
