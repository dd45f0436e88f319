package config

import (
	"strings"
	"testing"
)

func TestDashboardAddress(t *testing.T) {
	for _, c := range []struct {
		text, want string
		isDefault  bool
	}{
		{"listen: 127.0.0.2:80", "127.0.0.2:1080", true},
		{"listen: 127.0.0.1:65000", "127.0.0.1:0", true},
		{"ui: 7000", "127.0.0.1:7000", false},
		{"ui: off", Off, false},
		{"ui: OFF\nbind: 127.0.0.2", Off, false},
	} {
		n := mustLoad(t, c.text)
		expect(t, []any{n.UI, n.UIIsDefault()}, []any{c.want, c.isDefault})
	}
	if _, err := load(t, "ui: false"); err == nil || !strings.Contains(err.Error(), "write off") {
		t.Errorf("ui: false gave the error %v", err)
	}
}
