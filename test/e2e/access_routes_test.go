package e2e_test

import (
	"context"
	"crypto/tls"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/storage/clusterkey"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

// sourceText works out the strings that expressions in the source stand for.
type sourceText struct {
	files map[string][]*ast.File // by package name
	// named holds what each "package.name" is given anywhere in its package.
	named map[string][]ast.Expr
}

func readSource(t *testing.T, roots ...string) sourceText {
	s := sourceText{map[string][]*ast.File{}, map[string][]ast.Expr{}}
	for _, root := range roots {
		must.Succeed(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err == nil {
				s.files[file.Name.Name] = append(s.files[file.Name.Name], file)
				ast.Inspect(file, func(n ast.Node) bool { s.note(file.Name.Name, n); return true })
			}
			return err
		}))
	}
	return s
}

func (s sourceText) note(pkg string, n ast.Node) {
	give := func(name, value ast.Expr) {
		if id, ok := name.(*ast.Ident); ok {
			s.named[pkg+"."+id.Name] = append(s.named[pkg+"."+id.Name], value)
		}
	}
	switch n := n.(type) {
	case *ast.ValueSpec:
		for i, value := range n.Values {
			give(n.Names[i], value)
		}
	case *ast.AssignStmt:
		for i, value := range n.Rhs {
			give(n.Lhs[i], value)
		}
	case *ast.RangeStmt:
		if table, ok := n.X.(*ast.CompositeLit); ok {
			for _, element := range table.Elts {
				if pair, ok := element.(*ast.KeyValueExpr); ok {
					give(n.Key, pair.Key)
				} else {
					give(n.Value, element)
				}
			}
		}
	}
}

// values returns nothing for an expression that it cannot follow.
func (s sourceText) values(pkg string, e ast.Expr, depth int) (all []string) {
	switch e := e.(type) {
	case *ast.BasicLit:
		if text, err := strconv.Unquote(e.Value); err == nil {
			return []string{text}
		}
	case *ast.Ident:
		for _, value := range s.named[pkg+"."+e.Name] {
			if depth < 5 {
				all = append(all, s.values(pkg, value, depth+1)...)
			}
		}
	case *ast.SelectorExpr:
		if from, ok := e.X.(*ast.Ident); ok {
			return s.values(from.Name, e.Sel, depth)
		}
	case *ast.BinaryExpr:
		rights := s.values(pkg, e.Y, depth)
		if len(rights) == 0 {
			rights = []string{"any"}
		}
		for _, left := range s.values(pkg, e.X, depth) {
			for _, right := range rights {
				all = append(all, left+right)
			}
		}
	}
	return all
}

// registeredRoutes finds, by package, each pattern that the node gives to a mux.
func registeredRoutes(t *testing.T) map[string][]string {
	s, routes := readSource(t, "../../node", "../../internal/api/adminapi"), map[string][]string{}
	for pkg, files := range s.files {
		for _, file := range files {
			ast.Inspect(file, func(n ast.Node) bool {
				call, ok := n.(*ast.CallExpr)
				if !ok || len(call.Args) < 2 {
					return true
				}
				name, _ := call.Fun.(*ast.Ident)
				if method, ok := call.Fun.(*ast.SelectorExpr); ok {
					name = method.Sel
				}
				if name == nil || !slices.Contains([]string{"Handle", "HandleFunc", "handle"}, name.Name) {
					return true
				}
				patterns := s.values(pkg, call.Args[0], 0)
				if passed, _ := call.Args[0].(*ast.Ident); len(patterns) == 0 && passed.String() != "pattern" {
					t.Errorf("package %s registers a route whose path this test cannot work out", pkg)
				}
				routes[pkg] = append(routes[pkg], patterns...)
				return true
			})
		}
	}
	return routes
}

var wildcards = regexp.MustCompile(`\{\w+(\.\.\.)?\}`)

// instanceOf returns the methods and a path that match a pattern.
func instanceOf(pattern string) (verbs []string, path string) {
	verbs = []string{"GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
	if verb, rest, ok := strings.Cut(pattern, " "); ok {
		verbs, pattern = []string{verb}, rest
	}
	return verbs, wildcards.ReplaceAllString(strings.TrimSuffix(pattern, "{$}"), "0")
}

// publicP2PRoutes only read. Any other on those ports must want the token.
var publicP2PRoutes = []string{
	"GET /{$}", "POST /{$}", "GET /monitoring/load", "GET /configuration", "GET /configuration/scheduler", "GET /list",
	"GET /learner/parameters", "GET /learner/stats", "GET /learner/weights",
}

// fromAPage holds each sign by which a browser gives itself away.
var fromAPage = []option{header("Origin", "http://localhost"), header("Referer", "http://localhost/function/page"), header("Sec-Fetch-Site", "same-origin")}

func TestNothingIsOpenWithoutCredentials(t *testing.T) {
	t.Parallel()
	c := newP2PCluster(t)
	ui := freeAddress(t)
	h, routes := c.host(1, settings{"ui": ui}), registeredRoutes(t)
	var tenants adminapi.Key
	c.as(t, h.node).json(&tenants, "tenant", "key", "create", "lab")
	key, err := clusterkey.Load(c.KeyFile)
	must.Succeed(t, err)
	bearer := header("Authorization", "Bearer "+c.Token)
	// guarded reports whether any of the URLs has the route.
	guarded := func(pattern string, urls []string, more ...option) (found bool) {
		verbs, path := instanceOf(pattern)
		for _, url := range urls {
			for _, verb := range verbs {
				try := func(options ...option) reply {
					return fetch(client, url+path, slices.Concat(more, options, []option{method(verb)})...)
				}
				r := try()
				if r.status == http.StatusMethodNotAllowed && len(urls) > 1 || r.status == http.StatusNotFound {
					continue
				}
				if equal(t, verb+" "+url+path, r.status, http.StatusUnauthorized); found {
					continue
				}
				found = true
				for i, wrong := range []option{
					header("Authorization", "Bearer "), header("Authorization", "Bearer "+c.Token[1:]),
					header("Authorization", "Bearer "+tenants.Secret), header("X-Dunlin-Key", tenants.Secret), header("Cookie", "token="+c.Token),
					func(r *http.Request) { r.SetBasicAuth("admin", "") }, func(r *http.Request) { r.SetBasicAuth("other", c.Token) },
				} {
					// A Basic challenge would make a browser keep the token, and lend it to pages.
					if r := try(wrong); r.status != http.StatusUnauthorized || strings.Contains(r.header.Get("WWW-Authenticate"), "Basic") {
						t.Errorf("%s %s%s with wrong credentials %d: %v", verb, url, path, i, r)
					}
				}
				for _, sign := range fromAPage {
					if r := try(bearer, sign); r.status != http.StatusForbidden || r.header.Get("Access-Control-Allow-Origin") != "" {
						t.Errorf("%s %s%s from a page: %v", verb, url, path, r)
					}
				}
			}
		}
		return found
	}

	t.Run("admin routes", func(t *testing.T) {
		var patterns []string
		for pkg, own := range routes {
			if pkg != "p2pfaas" && pkg != "dashboard" {
				patterns = append(patterns, slices.DeleteFunc(own, func(p string) bool { return p == "/" })...)
			}
		}
		contains(t, strings.Join(patterns, "\n"), adminapi.PeersPath, adminapi.AppsPath+"/{name}/rollback", "/system/secrets", "/outputs/{index}")
		for _, pattern := range patterns {
			if !guarded(pattern, []string{h.URL}) {
				t.Errorf("%s is not under the admin routes", pattern)
			}
		}
		t.Logf("walked %d routes", len(patterns))
		for _, path := range []string{"/debug/pprof/", "//system/peers", "/healthz/../system/peers", "/function/../system/peers", "/SYSTEM/peers"} {
			equal(t, path, get(h.node, path).status, http.StatusNotFound)
		}
		get(h.node, "/%73ystem/peers").fails(t, http.StatusUnauthorized, httperr.Unauthorized)
	})
	t.Run("P2PFaaS routes", func(t *testing.T) {
		var urls []string
		for _, address := range h.httpPorts()[1:] {
			urls = append(urls, "http://"+address)
		}
		contains(t, strings.Join(routes["p2pfaas"], "\n"), "GET /learner/reset", "DELETE /system/functions")
		for _, pattern := range routes["p2pfaas"] {
			// By its loopback address a node can be configured without the token; by a name it cannot.
			if !slices.Contains(publicP2PRoutes, pattern) && !guarded(pattern, urls, func(r *http.Request) { r.Host = "node.example" }) {
				t.Errorf("no port serves %s", pattern)
			}
		}
		for _, sign := range fromAPage {
			equal(t, "a reset by a page", h.get(learnerPort+"/learner/reset", sign).status, http.StatusForbidden)
		}
		equal(t, "a deploy by address", h.post(schedulerPort+"/system/functions", "{}").status, http.StatusUnauthorized)
	})
	t.Run("dashboard", func(t *testing.T) {
		contains(t, strings.Join(routes["dashboard"], "\n"), "/data/call")
		for _, pattern := range routes["dashboard"] {
			if _, path := instanceOf(pattern); path != "/" { // The page itself holds no data.
				fetch(client, "http://"+ui+path, method("GET")).fails(t, http.StatusUnauthorized, httperr.Unauthorized)
				fetch(client, "http://"+ui+path, method("GET"), bearer, header("Origin", h.URL)).fails(t, http.StatusForbidden, httperr.Forbidden)
			}
		}
	})
	t.Run("RPCs", func(t *testing.T) { testRPCsNeedCredentials(t, c.cluster, h.node, key) })
}

var (
	protoPackage = regexp.MustCompile(`(?m)^package ([\w.]+);`)
	protoMember  = regexp.MustCompile(`(?m)^\s*(service|rpc) (\w+)`)
)

// declaredRPCs returns the full names of those of nodes and of plug-ins.
func declaredRPCs(t *testing.T) (ofNodes, ofPlugins []string) {
	paths, err := filepath.Glob("../../proto/dunlin/*/*/*.proto")
	must.Succeed(t, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must.Succeed(t, err)
		pkg, service := protoPackage.FindStringSubmatch(string(text))[1], ""
		for _, m := range protoMember.FindAllStringSubmatch(string(text), -1) {
			switch name := "/" + pkg + "." + service + "/" + m[2]; {
			case m[1] == "service":
				service = m[2]
			case strings.HasPrefix(pkg, "dunlin.learner."):
				ofPlugins = append(ofPlugins, name)
			default:
				ofNodes = append(ofNodes, name)
			}
		}
	}
	const health = "/grpc.health.v1.Health/Check"
	return append(ofNodes, health), append(ofPlugins, health)
}

// tryRPCs sends each an empty message, and returns how it was answered.
func tryRPCs(t *testing.T, address string, security credentials.TransportCredentials, wait time.Duration, names []string) map[string]codes.Code {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(security))
	must.Succeed(t, err)
	defer conn.Close()
	answers := map[string]codes.Code{}
	for _, name := range names {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		answers[name] = status.Code(conn.Invoke(ctx, name, new(emptypb.Empty), new(emptypb.Empty)))
		cancel()
	}
	return answers
}

func testRPCsNeedCredentials(t *testing.T, c *cluster, n *node, key clusterkey.Key) {
	ofNodes, ofPlugins := declaredRPCs(t)
	contains(t, strings.Join(append(ofPlugins, ofNodes...), " "), "PeerService/Probe", "PolicyService/Import")
	member, err := key.ClientTLS("member", "")
	must.Succeed(t, err)
	other, err := clusterkey.Generate().ClientTLS("stranger", "")
	must.Succeed(t, err)
	// These trust the node, so that it is the node that refuses.
	anonymous, stranger := &tls.Config{InsecureSkipVerify: true}, other.Clone()
	stranger.ServerName, stranger.VerifyConnection = member.ServerName, nil
	for who, security := range map[string]credentials.TransportCredentials{
		"no TLS": insecure.NewCredentials(), "no certificate": credentials.NewTLS(anonymous), "another key": credentials.NewTLS(stranger),
	} {
		for name, code := range tryRPCs(t, n.RPC, security, ample, ofNodes) {
			equal(t, name+" with "+who, code, codes.Unavailable)
		}
	}
	g := newGate(t)
	for _, identity := range []*tls.Config{anonymous, stranger} {
		if r := fetch(&http.Client{Transport: &http.Transport{TLSClientConfig: identity}}, "https://"+n.RPC+"/function/work", g.option); r.err == nil {
			t.Errorf("a stranger's forwarded call was answered: %v", r)
		}
	}
	// With the key they are all there, and an empty message brings none of them down.
	for name, code := range tryRPCs(t, n.RPC, credentials.NewTLS(member), 2*time.Second, ofNodes) {
		if code == codes.Unimplemented {
			t.Errorf("the node does not serve %s", name)
		}
	}
	t.Logf("walked %d RPCs", len(ofNodes)+len(ofPlugins))
	get(n, "/healthz").ok(t)

	address := freeAddress(t)
	c.learner(address, "--token-file", filepath.Join(folder(t, "token", "a-token-for-the-learner"), "token"))
	for name, code := range tryRPCs(t, address, insecure.NewCredentials(), ample, ofPlugins) {
		equal(t, name, code, codes.Unauthenticated)
	}
}
