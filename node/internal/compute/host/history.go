package host

import (
	"fmt"
	"hash/crc32"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/storage/logstore"
)

// series is one line of history: a kind of record, of an app's function. Either may be "".
type series struct{ kind, app, function string }

// String is part of the stored format. No name has a dot. The checksum tells apart names
// that differ only in case, which some file systems do not.
func (s series) String() string {
	name := s.kind + "." + s.app + "." + s.function
	return fmt.Sprintf("%s.%08x", name, crc32.ChecksumIEEE([]byte(name)))
}

func parseSeries(name string) (s series) {
	s.kind, name, _ = strings.Cut(name, ".")
	s.app, name, _ = strings.Cut(name, ".")
	s.function, _, _ = strings.Cut(name, ".")
	return s
}

func openHistory(dir string, limit int64, log *zap.Logger) *logstore.Store {
	return logstore.Open(dir, limit, func(err error) {
		log.Warn("cannot keep history on disk; the newest is kept in memory meanwhile", zap.String("folder", dir), zap.Error(err))
	})
}

func spanOf(sinceNs, untilNs int64) (span logstore.Span) {
	if sinceNs != 0 {
		span.Since = time.Unix(0, sinceNs)
	}
	if untilNs != 0 {
		span.Until = time.Unix(0, untilNs)
	}
	return span
}

// validText mends what a protobuf string may not hold.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
