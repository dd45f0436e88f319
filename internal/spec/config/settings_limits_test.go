package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestTrustedProxiesAreAddressesOrRanges(t *testing.T) {
	for text, want := range map[string]string{
		"":                              "[]",
		"10.0.0.5":                      "[10.0.0.5/32]",
		"10.1.2.3/8, fd00::1 ::1/128":   "[10.0.0.0/8 fd00::1/128 ::1/128]",
		"\n- 10.0.0.0/8\n- fe80::1%eth": "[10.0.0.0/8 fe80::1/128]",
		"'::ffff:10.0.0.0/104'":         "[10.0.0.0/8]",
	} {
		expect(t, fmt.Sprint(mustLoad(t, "trusted_proxies: "+text).TrustedProxies), want)
	}
	for _, text := range []string{"proxy.example", "10.0.0.0/33", "10.0.0.5:80", "*"} {
		if _, err := parseRanges("10.0.0.1," + text); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q is not an address", text)) {
			t.Errorf("%s: %v", text, err)
		}
	}
}
