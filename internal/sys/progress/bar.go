package progress

import (
	"fmt"
	"strings"
	"time"
)

const barWidth = 20

// Count is Update for work that comes in pieces: it draws a bar, with a note on
// what is going on. The note must be safe to print.
func (l *Line) Count(done, total int, note string) {
	if l == nil || total <= 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	if l.done || now.Before(l.next) {
		return
	}
	elapsed, filled := now.Sub(l.start), min(max(done, 0), total)*barWidth/total
	text := []rune(fmt.Sprintf("%s [%s%s] %d/%d after %v%s", l.label,
		strings.Repeat("#", filled), strings.Repeat("-", barWidth-filled), done, total, elapsed.Round(time.Second), note))
	if l.drawn = l.width > 0; l.drawn {
		l.next = now.Add(terminalEvery)
		fmt.Fprint(l.w, eraseLine, string(text[:min(len(text), l.width-1)]))
	} else {
		l.next = now.Add(max(plainEvery, elapsed/10))
		fmt.Fprintln(l.w, string(text))
	}
}
