package e2e_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/api/adminapi"
	"github.com/dunlin-faas/dunlin/internal/api/httperr"
	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%.3000s", part, text)
		}
	}
}

func (u user) in(subtest *testing.T) user {
	u.t = subtest
	return u
}

func (u user) isDenied(args ...string) {
	u.t.Helper()
	if r := u.run("", args...); r.status != 4 {
		u.t.Errorf("dunlin %q should be denied: %+v", args, r)
	}
}

func TestScopedTokens(t *testing.T) {
	t.Parallel()
	c, nodes := form(t, host(settings{"functions": []settings{script("bank-fixed", "cat", settings{"env": settings{"KEY": "configured-value"}})}}), host())
	first, second := nodes[0], nodes[1]
	owner := c.as(t, first)
	create := func(args ...string) (string, user) {
		r := owner.run("", append([]string{"token", "create"}, args...)...)
		if r.status != 0 || r.stderr != "" || len(strings.Fields(r.stdout)) != 1 {
			t.Fatalf("token create %q: %+v", args, r)
		}
		token := strings.TrimSpace(r.stdout)
		must.Eventually(t, "the other node knows the token", func() bool { return get(second, adminapi.AppsPath, bearer(token)).good() })
		return token, c.as(t, second).with("DUNLIN_ADMIN_TOKEN=" + token)
	}
	token, ci := create("ci", "--app", "shop", "--expires", "30d")
	readToken, reader := create("watcher", "--read-only")
	contains(t, owner.succeeds("token", "list"), "ci", "shop", "in 29d", "watcher", "never")
	contains(t, owner.fails("token", "create", "ci", "--read-only"), "already")
	contains(t, owner.fails("token", "create", "blank", "--read-only", "--app", ""), "not a usable pattern")

	owner.deploy("bank", script("bank-teller", "cat", settings{"env": settings{"KEY": "deployed-value"}}))
	equal(t, "exit status", ci.run("hush", "secret", "set", "shop.word").status, 0)
	ci.deploy("shop", script("cart", `cat code "$DUNLIN_SECRETS_DIR/shop.word"`, settings{"files": folder(t, "code", "own "), "secrets": "shop.word"}))
	answers(t, "cart", "own hush", first)
	ownCall, bankCall := submit(second, "cart").accepted(t), submit(second, "bank-teller").accepted(t)
	ownCall.reaches(t, second, "done")
	bankCall.reaches(t, second, "done")
	ownJob, bankJob := ci.startJob("cart", "in"), owner.startJob("bank-teller", "in")

	t.Run("within its scope", func(t *testing.T) {
		ci := ci.in(t)
		var shown strings.Builder
		for _, path := range []string{"apps?all=true", "events", "app-secrets", "async", "jobs", "functions", "secrets", "app-logs/shop"} {
			shown.WriteString(get(second, "/system/"+path, bearer(token)).ok(t).body)
		}
		contains(t, shown.String(), ownJob, ownCall.id(), "shop.word")
		lacks(t, shown.String(), "bank", "watcher")
		for _, path := range []string{"jobs/" + bankJob, "jobs/" + bankJob + "/outputs/0", "app-logs/bank-teller", "app-logs/bank-fixed", "function/bank-fixed"} {
			get(second, "/system/"+path, bearer(token)).fails(t, http.StatusForbidden, httperr.Forbidden, "token ci is for the apps shop")
		}
		ci.isDenied("job", "remove", bankJob)
		ci.isDenied("deploy", ci.manifest("shop", script("bank-fixed", "cat")))
		equal(t, "its own result", ci.succeeds("async", "result", ownCall.id()), "own hush")
		fetch(client, second.URL+adminapi.AsyncDiscardPath, bearer(token), body([]byte(`{"state":"done"}`))).ok(t)
		if left := asyncCalls(t, second, ""); len(left) != 1 || left[0].Function != "bank-teller" {
			t.Errorf("its discard has left %+v", left)
		}
	})
	t.Run("read-only", func(t *testing.T) {
		reader := reader.in(t)
		shown := get(second, "/system/functions", bearer(readToken)).ok(t).body + get(second, adminapi.AsyncPath, bearer(readToken)).ok(t).body
		contains(t, shown, "bank-teller", "bank-fixed", `"KEY"`, bankCall.id())
		lacks(t, shown, "deployed-value", "configured-value", filepath.Base(bankCall.header.Get("Location")))
		reader.isDenied("async", "result", bankCall.id())
		var events []adminapi.Event
		reader.json(&events, "events", "--limit", "1000")
		var changes []string
		for _, e := range events {
			changes = append(changes, fmt.Sprint(e.Kind, " ", e.App, " by ", e.Author))
		}
		contains(t, strings.Join(changes, "\n"), "token  by admin", "job  by ci")
	})
	t.Run("removal", func(t *testing.T) {
		owner, ci, reader := owner.in(t), ci.in(t), reader.in(t)
		following, err := open(client, second.URL+adminapi.LogsPath+"/shop?follow=true", method(http.MethodGet), bearer(token))
		must.Succeed(t, err)
		defer following.Body.Close()
		equal(t, "status of the stream", following.StatusCode, http.StatusOK)
		// The node asks for the body once it has let the request in.
		held := dialRaw(t, gatewayOf(second), requestHead("PUT "+adminapi.SecretsPath+"/shop.late", "Authorization: Bearer "+token, "Content-Length: 4", "Expect: 100-continue"))
		equal(t, "status before the body", held.reply().status, http.StatusContinue)

		owner.succeeds("token", "remove", "ci")
		_, err = io.Copy(io.Discard, following.Body)
		must.Succeed(t, err)
		_, err = io.WriteString(held, "late")
		must.Succeed(t, err)
		held.reply().fails(t, http.StatusUnauthorized, httperr.Unauthorized)
		ci.isDenied("apps")

		stop(t, second.Process)
		stored, err := os.ReadFile(filepath.Join(second.DataDir, "catalogue.db"))
		must.Succeed(t, err)
		if slices.ContainsFunc([]string{token, readToken}, func(secret string) bool { return bytes.Contains(stored, []byte(secret)) }) {
			t.Error("the catalogue holds a token")
		}
		lacks(t, first.Log()+second.Log(), token, readToken)
		c.start(second)
		reader.succeeds("apps")
		ci.isDenied("apps")
	})
}
