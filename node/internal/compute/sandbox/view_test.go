package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dunlin-faas/dunlin/internal/testing/must"
)

func TestMounts(t *testing.T) {
	top := Resolve(t.TempDir())
	for _, dir := range []string{"home/.ssh", "home/.local/lib", "home/.local/bin", "home/.local/share", "work/data/run/own", "work/data/run/other/bin", "trap/bin"} {
		must.Succeed(t, os.MkdirAll(filepath.Join(top, dir), 0o755))
	}
	for _, file := range []string{"work/cluster.key", "work/data/run/other/bin/tool"} {
		must.Succeed(t, os.WriteFile(filepath.Join(top, file), nil, 0o755))
	}
	for link, target := range map[string]string{"trap/lib": "home/.ssh", "home/tool": "work/data/run/other/bin/tool", "home/everything": "work"} {
		must.Succeed(t, os.Symlink(filepath.Join(top, target), filepath.Join(top, link)))
	}
	in := func(paths ...string) []string {
		for i := range paths {
			paths[i] = filepath.Join(top, paths[i])
		}
		return paths
	}
	for name, c := range map[string]struct {
		view View
		// want has each mount's access and path, besides the one for the home.
		want string
	}{
		"its own files, in the data directory": {View{ReadOnly: in("work/data/run/own")}, "r:work/data/run/own"},
		"its dir, without the node's files":    {View{Writable: in("work"), Hidden: in("work")}, "w:work e:work/cluster.key e:work/data"},
		"a program in the home":                {View{Borrowed: Installation(in("home/.local/bin")[0])}, "r:home/.local/bin r:home/.local/lib"},
		"another app's program":                {View{Borrowed: in("work/data/run/other/bin/tool", "home/tool", "work/cluster.key")}, ""},
		"a link beside a program":              {View{Borrowed: Installation(in("trap/bin")[0])}, "r:trap/bin"},
		"another name for the node's folder":   {View{Borrowed: in("home/everything"), Hidden: in("work")}, ""},
		"what is missing, or the system's":     {View{Hidden: []string{"", "/", "/etc", "/usr/bin"}, ReadOnly: []string{"/"}, Borrowed: in("absent")}, ""},
	} {
		c.view.Private, c.view.Hidden = in("work/cluster.key", "work/data"), append(c.view.Hidden, top)
		var got []string
		for _, m := range c.view.mounts(os.Geteuid(), filepath.Join(top, "home")) {
			if path, inside := strings.CutPrefix(m.Path, top+"/"); inside {
				got = append(got, string(m.Access)+":"+path)
			} else if isSystem(m.Path) {
				t.Errorf("%s: it covers %s", name, m.Path)
			}
		}
		if at := slices.Index(got, "e:home"); at < 0 || strings.Join(slices.Delete(slices.Clone(got), at, at+1), " ") != c.want {
			t.Errorf("%s: got %q, want the home and %q", name, got, c.want)
		}
	}
}
