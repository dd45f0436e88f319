package proxy

import (
	"net/url"
	"strings"
)

// A function takes itself for the root of a site, while its clients find it under a
// prefix. This file translates the headers of a reply that name one of its paths.

// relocate returns the value of a reply's header as the client needs it.
func (q *Request) relocate(f field, p *Pool) string {
	switch f.name {
	case "Location", "Content-Location":
		return q.relocateURL(f.value, p)
	case "Set-Cookie":
		return q.relocateCookie(f.value, p)
	}
	return f.value
}

func (q *Request) relocateURL(text string, p *Pool) string {
	// The rest is left as it is written, and need not parse.
	origin, rest := cutOrigin(text)
	u, err := url.Parse(origin)
	if err != nil || origin != "" && !q.isOwnOrigin(u, p) {
		return text
	}
	if origin == "" && !strings.HasPrefix(rest, "/") {
		// At /function/NAME, with no slash, a client would take this for a sibling of NAME.
		end := strings.IndexAny(rest, ":/?#")
		atRoot := q.opts.Target == "" || q.opts.Target[0] == '?'
		if !atRoot || p.basePath != "" || rest == "" || end == 0 || end > 0 && rest[end] == ':' {
			return text
		}
		rest = "/" + rest
	}
	path, ok := q.publicPath(rest, p)
	host := q.outermost(hostHeader)
	switch {
	case !ok:
		return text
	case origin == "" || host == "":
		if strings.HasPrefix(path, "//") || strings.HasPrefix(path, `/\`) {
			return text // By itself that path would name a host.
		}
		return path
	// A function that sends its own clients to HTTPS means it. A url only names itself.
	case u.Scheme == "https" && !strings.EqualFold(u.Host, p.host), q.outermost(protoHeader) == "https":
		return "https://" + host + path
	}
	return "http://" + host + path
}

// cutOrigin splits a URL after its scheme and host, if it starts with any.
func cutOrigin(text string) (origin, rest string) {
	scheme, after, found := strings.Cut(text, "//")
	if !found || scheme != "" && !strings.EqualFold(scheme, "http:") && !strings.EqualFold(scheme, "https:") {
		return "", text
	}
	if end := strings.IndexAny(after, "/?#"); end >= 0 {
		return text[:len(text)-len(after)+end], after[end:]
	}
	return text, ""
}

// isOwnOrigin reports whether the function means itself, by the name that it was
// called under or by the address that it listens on.
func (q *Request) isOwnOrigin(u *url.URL, p *Pool) bool {
	if strings.EqualFold(u.Host, p.host) {
		return u.Scheme == "" || u.Scheme == p.scheme()
	}
	return strings.EqualFold(u.Host, q.in.Host) || strings.EqualFold(u.Host, q.outermost(hostHeader))
}

// publicPath returns where a client finds one of the function's paths, with any query.
// It is false for a path that the function does not serve.
func (q *Request) publicPath(path string, p *Pool) (string, bool) {
	prefix, base := strings.TrimSuffix(q.outermost(prefixHeader), "/"), strings.TrimSuffix(p.basePath, "/")
	if prefix != "" && isUnder(path, prefix) || isUnder(path, "/function") || isUnder(path, "/async-function") {
		return path, true // The function knows of the gateway.
	}
	if !isUnder(path, base) {
		return "", false
	}
	if path = prefix + path[len(base):]; !strings.HasPrefix(path, "/") {
		path = "/" + path
	}
	return path, true
}

func isUnder(path, folder string) bool {
	rest, ok := strings.CutPrefix(path, folder)
	return ok && (rest == "" || strings.IndexAny(rest, "/?#") == 0)
}

// relocateCookie leaves Path=/ alone: it covers the function, and __Host- cookies need it.
func (q *Request) relocateCookie(text string, p *Pool) string {
	parts := strings.Split(text, ";")
	for i, part := range parts {
		name, path, _ := strings.Cut(part, "=")
		if path = trimSpace(path); i == 0 || !strings.EqualFold(trimSpace(name), "path") || len(path) < 2 || path[0] != '/' {
			continue
		}
		if public, ok := q.publicPath(path, p); ok {
			parts[i] = name + "=" + public
		}
	}
	return strings.Join(parts, ";")
}
