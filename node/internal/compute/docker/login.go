package docker

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"
)

var errNoLogin = errors.New(`it must hold USER:PASSWORD, or a Docker config.json with the login under "auths" and not in a credential helper`)

// FindLogin returns what a secret has for an image's registry, as Docker takes it, or
// "" if that is nothing. The secret is a Docker config.json, or USER:PASSWORD, which
// goes only to the registry of the image home. No error holds any of the secret.
func FindLogin(secret []byte, image, home string) (string, error) {
	host := registryOf(image)
	var config struct {
		Auths map[string]registry.AuthConfig
	}
	if secret = bytes.TrimSpace(secret); json.Unmarshal(secret, &config) != nil {
		if bytes.HasPrefix(secret, []byte("{")) {
			return "", errNoLogin
		}
		config.Auths = map[string]registry.AuthConfig{registryOf(home): {Auth: base64.StdEncoding.EncodeToString(secret)}}
	}
	if len(config.Auths) == 0 {
		return "", errNoLogin
	}
	for server, login := range config.Auths {
		// docker login writes Docker Hub as https://index.docker.io/v1/.
		_, bare, _ := strings.Cut(server, "://")
		bare, _, _ = strings.Cut(cmp.Or(bare, server), "/")
		if registryOf(bare+"/image") != host {
			continue
		}
		pair, _ := base64.StdEncoding.DecodeString(login.Auth) // What is not a pair is refused below.
		if user, password, ok := strings.Cut(string(pair), ":"); ok {
			login.Username, login.Password = user, password
		}
		if login.Password+login.IdentityToken+login.RegistryToken == "" {
			return "", errNoLogin
		}
		login.Auth, login.ServerAddress = "", server
		return authconfig.Encode(login)
	}
	return "", nil
}

func registryOf(image string) string {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return ""
	}
	return reference.Domain(named)
}
