package fairshare

import (
	"cmp"
	"hash/fnv"
	"slices"
	"strings"
	"time"
)

// Overflow names the account of all tenants beyond Config.MaxAccounts.
const Overflow = "overflow/overflow"

// Ledger is one node's view of all tenants.
type Ledger struct {
	config  Config
	weights []weight // by step of age
	shares  map[string]float64

	accounts   []*Account // in the order of opening
	byName     map[string]*Account
	byKey      map[uint64]*Account
	undeclared int
	projects   []*project
	byProject  map[string]*project
	// shareSum covers all projects, idle and empty ones too.
	shareSum float64

	total          Usage
	nodes          float64 // that are at work, this one included
	slid, computed time.Duration
	revision       uint64
}

type project struct {
	name              string
	share, userShares float64
	users             int
	total             Usage
	load              float64
}

// Account is one tenant's. It may be kept for as long as a call lasts.
type Account struct {
	name    string
	key     uint64
	project *project
	share   float64
	// asked is set if it has been looked up since the last Recompute.
	declared, asked, closed bool

	// history is this node's usage by step of age, and own its decayed sum.
	history    []Usage
	own, total Usage
	// recent is the cost here that is too new to be matched by other nodes'
	// reports, and load the estimate of the cost at all nodes.
	recent, load float64
}

// Name is "project/user".
func (a *Account) Name() string { return a.name }

// Key stands for the name, and is the same on every node. It is never 0.
func (a *Account) Key() uint64 { return a.key }

// New returns a ledger with no usage, whose clock starts at 0.
func New(c Config) (*Ledger, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	return &Ledger{
		config: c, weights: c.weights(), nodes: 1,
		byName: map[string]*Account{}, byKey: map[uint64]*Account{}, byProject: map[string]*project{},
	}, nil
}

// Declare replaces the declared projects and tenants, by name, with their shares.
// A share that is not positive means the default.
func (l *Ledger) Declare(shares map[string]float64) {
	l.shares = map[string]float64{}
	var names []string
	for name, share := range shares {
		if names = append(names, name); !(share > 0) {
			share = 0
		}
		l.shares[name] = share
	}
	slices.Sort(names)
	for _, name := range names {
		if strings.Contains(name, "/") {
			l.account(name)
		} else {
			l.project(name)
		}
	}
	l.sumShares()
}

func (l *Ledger) shareOf(name string) float64 { return cmp.Or(l.shares[name], l.config.DefaultShare) }

func (l *Ledger) sumShares() {
	l.shareSum, l.undeclared = 0, 0
	for _, p := range l.projects {
		p.share, p.userShares = l.shareOf(p.name), 0
		l.shareSum += p.share
	}
	for _, a := range l.accounts {
		a.share = l.shareOf(a.name)
		a.project.userShares += a.share
		if _, a.declared = l.shares[a.name]; !a.declared {
			l.undeclared++
		}
	}
}

// Account returns a tenant's account, opening it if need be.
func (l *Ledger) Account(name string) *Account {
	a := l.account(name)
	a.asked = true
	return a
}

// open returns the account, or its successor if it closed while a call waited.
func (l *Ledger) open(a *Account) *Account {
	if a.closed {
		return l.Account(a.name)
	}
	return a
}

// Find returns the open account with that key, or nil.
func (l *Ledger) Find(key uint64) *Account { return l.byKey[key] }

func (l *Ledger) account(name string) *Account {
	if a := l.byName[name]; a != nil {
		return a
	}
	projectName, _, _ := strings.Cut(name, "/")
	_, declared := l.shares[name]
	if !declared && l.undeclared >= l.config.MaxAccounts {
		// A declared project keeps its share, and pays for its users.
		rest := Overflow
		if _, known := l.shares[projectName]; known {
			rest = projectName + "/overflow"
		}
		if name != rest {
			return l.account(rest)
		}
	}
	hash := fnv.New64a()
	hash.Write([]byte(name))
	a := &Account{name: strings.Clone(name), key: hash.Sum64() | 1, project: l.project(projectName), share: l.shareOf(name), declared: declared}
	l.accounts, l.byName[a.name], l.byKey[a.key] = append(l.accounts, a), a, a
	a.project.users, a.project.userShares = a.project.users+1, a.project.userShares+a.share
	if !declared {
		l.undeclared++
	}
	return a
}

func (l *Ledger) project(name string) *project {
	p := l.byProject[name]
	if p == nil {
		p = &project{name: strings.Clone(name), share: l.shareOf(name)}
		l.projects, l.byProject[p.name] = append(l.projects, p), p
		l.shareSum += p.share
	}
	return p
}

func (l *Ledger) closeUnused() {
	before := len(l.accounts) + len(l.projects)
	l.accounts = slices.DeleteFunc(l.accounts, func(a *Account) bool {
		a.closed, a.asked = !a.declared && !a.asked && a.total == Usage{} && a.history == nil, false
		if a.closed {
			a.project.users--
			delete(l.byName, a.name)
			delete(l.byKey, a.key)
		}
		return a.closed
	})
	l.projects = slices.DeleteFunc(l.projects, func(p *project) bool {
		if _, declared := l.shares[p.name]; declared || p.users > 0 {
			return false
		}
		delete(l.byProject, p.name)
		return true
	})
	if len(l.accounts)+len(l.projects) < before {
		l.sumShares()
	}
}
