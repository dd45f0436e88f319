package docker

import (
	"strings"
	"testing"

	"github.com/moby/moby/api/pkg/authconfig"
)

func TestLoginGoesOnlyToItsOwnRegistry(t *testing.T) {
	const config = `{"auths": {"https://index.docker.io/v1/": {"auth": "aHViOnNlc2FtZQ=="}, "r.example:5000": {"username": "me", "password": "sesame"}, "empty.example": {}}}`
	for _, c := range []struct{ secret, image, want string }{
		{"me:se:same\n", "r.example/app", "me se:same"}, {"me:sesame", "other.example/app", ""}, {"me:sesame", "team/app", ""},
		{config, "team/app:1", "hub sesame"}, {config, "r.example:5000/app", "me sesame"}, {config, "r.example/app", ""},
		{config, "empty.example/app", "error"}, {"sesame", "r.example/app", "error"}, {"", "r.example/app", "error"},
		{`{"credsStore": "sesame"}`, "r.example/app", "error"}, {`{"auths": sesame`, "r.example/app", "error"},
	} {
		got, err := FindLogin([]byte(c.secret), c.image, "r.example/home")
		if err != nil && !strings.Contains(err.Error(), "sesame") {
			got = "error"
		} else if login, _ := authconfig.Decode(got); got != "" {
			got = login.Username + " " + login.Password
		}
		if got != c.want {
			t.Errorf("%s for %s gave %q, %v", c.secret, c.image, got, err)
		}
	}
}
