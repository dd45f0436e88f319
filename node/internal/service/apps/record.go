package apps

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/dunlin-faas/dunlin/internal/control/placement"
	"github.com/dunlin-faas/dunlin/internal/proto/hostv1"
	"github.com/dunlin-faas/dunlin/internal/spec/manifest"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/catalogue"
	"github.com/dunlin-faas/dunlin/node/internal/cluster/peers"
	"github.com/dunlin-faas/dunlin/node/internal/compute/host"
	"github.com/dunlin-faas/dunlin/node/internal/routing/dispatch"
)

// The catalogue's keys are these prefixes and a name. A secret's value is sealed.
// A drained node has a key, with its ID, and a drainRecord.
const appKey, secretKey, drainKey = "app/", catalogue.SecretPrefix, "drain/"

const (
	recordFormat = 1
	drainRecord  = `{"format":1}`
	// keptRevisions is how many earlier ones a rollback can return to.
	keptRevisions = 3
)

// record is an app as the catalogue stores it. A killed app keeps one, without
// functions, so that its instances are removed wherever they turn up.
type record struct {
	Format int              `json:"format"`
	Status placement.Status `json:"status"`
	revision
	// Earlier is newest first.
	Earlier []revision `json:"earlier,omitempty"`
	// Deploys counts the revisions so far. A rollback does not take it back.
	Deploys int `json:"deploys"`
	// Held outlasts a kill.
	Held held `json:"held,omitempty"`
}

type revision struct {
	Number   int       `json:"revision"`
	Deployed time.Time `json:"deployed"`
	// By names the token that deployed it.
	By   string       `json:"by,omitempty"`
	Spec manifest.App `json:"spec"`
}

func decodeRecord(value []byte) (r record, err error) {
	if err := json.Unmarshal(value, &r); err != nil {
		return r, fmt.Errorf("its record is damaged: %w", err)
	}
	if r.Format != recordFormat {
		return r, fmt.Errorf("its record has format %d, which this release cannot read; upgrade this node", r.Format)
	}
	return r, nil
}

// app is a record with what follows from it.
type app struct {
	record
	name  string
	stamp catalogue.Stamp
	// learned is when this node first had this version.
	learned time.Time
	// hashes holds the InstanceHash of each function.
	hashes map[string]string
}

func newApp(name string, r record, stamp catalogue.Stamp) *app {
	a := &app{record: r, name: name, stamp: stamp, learned: time.Now(), hashes: map[string]string{}}
	for _, f := range r.Spec.Functions {
		a.hashes[f.Name] = f.InstanceHash()
	}
	return a
}

// goals is the catalogue at one moment. It is never changed.
type goals struct {
	apps map[string]*app
	// functions holds each deployed name. Where concurrent deploys gave one name to
	// two apps, the first in the alphabet has it.
	functions map[string]function
	secrets   map[string]catalogue.Entry
	drained   map[string]bool
	// versions covers unreadable records too.
	versions map[string]int64
}

type function struct {
	app  *app
	spec *manifest.Function
}

// read brings s.goals and the dispatcher up to date with the catalogue.
func (s *Service) read() *goals {
	s.reading.Lock()
	defer s.reading.Unlock()
	old := s.goals.Load()
	if old == nil {
		old = new(goals)
	}
	g := &goals{apps: map[string]*app{}, secrets: map[string]catalogue.Entry{}, drained: map[string]bool{}, versions: map[string]int64{}}
	for _, e := range s.Catalogue.List(appKey) {
		name := strings.TrimPrefix(e.Key, appKey)
		g.versions[name] = e.Stamp.Time
		if known := old.apps[name]; known != nil && known.stamp == e.Stamp {
			g.apps[name] = known
		} else if r, err := decodeRecord(e.Value); err == nil {
			g.apps[name] = newApp(name, r, e.Stamp)
		} else if old.versions[name] != e.Stamp.Time {
			s.Log.Warn("an app is left as it is", zap.String("app", name), zap.Error(err))
		}
	}
	for _, e := range s.Catalogue.List(secretKey) {
		g.secrets[strings.TrimPrefix(e.Key, secretKey)] = e
	}
	for _, e := range s.Catalogue.List(drainKey) {
		g.drained[strings.TrimPrefix(e.Key, drainKey)] = true
	}
	g.index()

	deployed := map[string]dispatch.Deployed{}
	for name, f := range g.functions {
		deployed[name] = dispatch.Deployed{
			Terms: dispatch.TermsOf(f.spec.Config(s.Config.Timeout)), App: f.app.name,
			Paused: f.app.Status == placement.Paused, Stateful: f.spec.Stateful,
		}
	}
	// The dispatcher comes first, so that a version that Versions reports holds for calls.
	s.SetDeployed(deployed)
	s.goals.Store(g)
	return g
}

func (g *goals) index() {
	g.functions = map[string]function{}
	for _, name := range g.names() {
		a := g.apps[name]
		for i, f := range a.Spec.Functions {
			if _, taken := g.functions[f.Name]; !taken {
				g.functions[f.Name] = function{a, &a.Spec.Functions[i]}
			}
		}
	}
}

func (g *goals) names() []string { return slices.Sorted(maps.Keys(g.apps)) }

// with returns the goals as they would be with this app.
func (g *goals) with(a *app) *goals {
	next := *g
	next.apps = maps.Clone(g.apps)
	next.apps[a.name] = a
	next.index()
	return &next
}

// revisionOf changes when the function's instances must be replaced: with its
// code and settings, and with the value of any secret that it uses.
func (g *goals) revisionOf(a *app, f *manifest.Function) string {
	revision := a.hashes[f.Name]
	for _, name := range f.NeededSecrets() {
		stamp := g.secrets[name].Stamp
		revision = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %d %s", revision, stamp.Time, stamp.Node)))
	}
	return revision
}

// obstacle says what keeps the function from running anywhere, if anything.
func (g *goals) obstacle(a *app, f *manifest.Function) string {
	if holder := g.functions[f.Name].app; holder != a {
		return fmt.Sprintf("app %s has a function of this name too; rename one of them", holder.name)
	}
	for _, name := range f.NeededSecrets() {
		if _, exists := g.secrets[name]; !exists {
			return fmt.Sprintf("it needs the secret %s; set that with: dunlin secret set %s", name, name)
		}
	}
	return g.imageObstacle(a, f)
}

// runRequest asks for an instance of the function, and leaves the ID to the caller.
func (g *goals) runRequest(f function) *hostv1.RunRequest {
	r := &hostv1.RunRequest{
		App: f.app.name, Revision: g.revisionOf(f.app, f.spec), Secrets: map[string][]byte{}, FileSources: []string{f.app.stamp.Node},
		AppRevision: int32(f.app.Number),
	}
	r.Function, _ = json.Marshal(f.spec) // It came from JSON.
	for _, name := range f.spec.NeededSecrets() {
		r.Secrets[name] = g.secrets[name].Value
	}
	return r
}

// wanted returns how to run a function, if that revision is its present one.
func (s *Service) wanted(app, name, revision string) *hostv1.RunRequest {
	g := s.goals.Load()
	if f, ok := g.functions[name]; ok && f.app.name == app && g.revisionOf(f.app, f.spec) == revision {
		return g.runRequest(f)
	}
	return nil
}

// Versions implements host.Cluster.
func (s *Service) Versions() map[string]int64 { return s.goals.Load().versions }

// RecordConflicts makes an event of each write of this node that lost to a concurrent one.
func RecordConflicts(journal *host.Journal, nodes peers.Nodes) func(catalogue.Conflict) {
	return func(c catalogue.Conflict) {
		app, isApp := strings.CutPrefix(c.Lost.Key, appKey)
		if !isApp {
			app = ""
		}
		journal.Record(app, "", "conflict", "a change to %s made here was replaced by one made meanwhile at %s", c.Lost.Key, peers.NameOf(nodes, c.Won.Stamp.Node))
	}
}
