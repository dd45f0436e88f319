package docker

import "testing"

func TestOnlyALookForTheLockFileCanBeSkipped(t *testing.T) {
	for check, want := range map[string]bool{
		"CMD-SHELL [ -e /tmp/.lock ] || exit 1":                      true,
		"CMD-SHELL [ -f /tmp/.lock ]":                                true,
		"CMD test -e /tmp/.lock":                                     true,
		"CMD-SHELL [ -e /tmp/.lock ] && [ -e /tmp/model ] || exit 1": false,
		"CMD-SHELL ping-database && [ -e /tmp/.lock ]":               false,
		"CMD-SHELL [ -e /tmp/.locked ] || exit 1":                    false,
	} {
		if got := lockCheck.MatchString(check); got != want {
			t.Errorf("%q: got %t", check, got)
		}
	}
}
